"""However a script ends, control comes back with its exit status."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch.distributed as dist

from pc_plugins.errors import Error
from pc_plugins.hooks import forward
from pc_plugins.hooks.shim_names import advice_for
from pc_plugins.hooks.wrap import Wrapper

INTERRUPTED = 128 + signal.SIGINT


def _terminate(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def process_group_kept() -> Iterator[None]:
    """Put off the end of the script's process group, since the comparison still needs the ranks."""
    if not dist.is_available() or dist.is_initialized():  # a group that the caller made is the caller's to end
        yield
        return
    try:
        with Wrapper(dist, "destroy_process_group", lambda *_, **__: None):
            yield
    finally:
        if dist.is_initialized():
            gc.collect()  # the script's models hold the group, and its threads abort a Python that exits before them
            dist.destroy_process_group()


def _print_traceback(error: Exception) -> None:
    """Start at the script's own top level, without the frames that launched it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_name != "<module>":
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames or error.__traceback__)


def _is_ours(error: Exception) -> bool:
    """Whether it arose on the forward path, and so in no code of the script's."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == forward.__name__ for frame, _ in frames)


def exit_status(script: Callable[[], None]) -> int:
    """Run the script, and print what Python would have printed of its end. Our own errors pass through.

    A process that the script has forked ends here, as it would at the end of the script.
    """
    process = os.getpid()
    status = 2
    try:
        status = _status(script)
    finally:
        if os.getpid() != process:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    return status


def _status(script: Callable[[], None]) -> int:
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _terminate) if on_main_thread else None
    try:
        script()
    except Error:
        raise
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        if _is_ours(error):
            raise
        _print_traceback(error)
        advice = advice_for(error)
        if advice:
            print(f"pc-plugins: {advice}", file=sys.stderr)
        return 1
    finally:
        if on_main_thread:
            signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    return 0
