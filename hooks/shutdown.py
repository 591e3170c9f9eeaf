"""What Python does once a script's last line has run, done while the script is still `__main__`."""

import atexit
import inspect
import signal
import sys
import sysconfig
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from pc_plugins.errors import Error
from pc_plugins.hooks.wrap import Wrapper

QUIET_WAIT = 2.0
INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


@contextmanager
def ending_as_python_does() -> Iterator[None]:
    """Wait for the threads that the block started, and then call the `atexit` handlers of its own code."""
    left = _LeftBehind()
    with ExitStack() as wrappers:
        wrappers.enter_context(Wrapper(atexit, "register", left.register))
        wrappers.enter_context(Wrapper(atexit, "unregister", left.unregister))
        wrappers.enter_context(Wrapper(threading.Thread, "start", left.start))
        for executor in ThreadPoolExecutor, ProcessPoolExecutor:
            wrappers.enter_context(Wrapper(executor, "__init__", left.make_executor))
        wrappers.callback(left.call_handlers)
        try:
            yield
        except (Exception, SystemExit) as ending:
            was_terminated = isinstance(ending, SystemExit) and ending.code == 128 + signal.SIGTERM
            if not was_terminated and not isinstance(ending, Error):
                left.wait()
            raise
        left.wait()


class _LeftBehind:
    """A library's handlers and the threads of the rest of the process are not the script's, and stay as they are."""

    def __init__(self) -> None:
        self._handlers: list[partial[object]] = []
        self._threads = weakref.WeakSet([threading.current_thread()])
        self._executors: weakref.WeakSet[Executor] = weakref.WeakSet()

    def register(self, original: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__") in (__name__, Wrapper.__module__):
            frame = frame.f_back
        if not frame or frame.f_code.co_filename.startswith(INSTALLED) or "site-packages" in frame.f_code.co_filename:
            return original(function, *args, **kwargs)
        self._handlers.append(partial(function, *args, **kwargs))
        return function

    def unregister(self, original: Callable[..., None], function: object) -> None:
        self._handlers = [handler for handler in self._handlers if handler.func != function]
        original(function)

    def start(self, original: Callable[..., None], thread: threading.Thread) -> None:
        if threading.current_thread() in self._threads:
            self._threads.add(thread)
        original(thread)

    def make_executor(self, original: Callable[..., None], executor: Executor, /, *args: Any, **kwargs: Any) -> None:
        original(executor, *args, **kwargs)
        if threading.current_thread() in self._threads:
            self._executors.add(executor)

    def wait(self) -> None:
        for executor in list(self._executors):
            executor.shutdown()  # its idle threads would never end
        for thread in iter(self._running_thread, None):
            thread.join(QUIET_WAIT)
            if thread.is_alive():
                print(f"pc-plugins: waiting for the script's thread {thread.name}; Ctrl-C ends that", file=sys.stderr)
                thread.join()

    def _running_thread(self) -> threading.Thread | None:
        others = [thread for thread in list(self._threads) if thread is not threading.current_thread()]
        return next((thread for thread in others if thread.is_alive() and not thread.daemon), None)

    def call_handlers(self) -> None:
        while self._handlers:
            try:
                self._handlers.pop()()
            except SystemExit:
                continue
            except Exception:
                traceback.print_exc()
