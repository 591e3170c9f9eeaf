"""Running a script for the shims alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pc_plugins.errors import InputError, some
from pc_plugins.files.disk import PathLike
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Launch, Shim
from pc_plugins.hooks.patches import Patches
from pc_plugins.hooks.shims import cpu_fallback
from pc_plugins.plugins import registry
from pc_plugins.runner.ending import exit_status
from pc_plugins.runner.repos import Unrecognised, recognise, roots_of, with_shims

_NO_ADAPTER = Adapter("none", head=(), shims=[cpu_fallback])


def run_with_shims(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    adapter: Adapter | str | None = None,
    plugins: Sequence[object] = (),
    shims: Sequence[Shim | str] = (),
    settings: Mapping[str, object] | None = None,
) -> int:
    """Run a script on today's torch and capture nothing, as for a training stage without a GZSL evaluation.

    Args:
        script: The repo's script.
        args: The script's own arguments.
        adapter: The one whose shims to use, or its name. By default the one that recognises the repo, if any does.
        plugins: Whatever `register` takes, for their adapters and shims.
        shims: More of them: functions, or names as `--shim` takes them.
        settings: Only `device`.

    Returns:
        The script's exit status.

    Example:
        >>> run_with_shims("pretrain.py", ["--epochs", "10"], shims=["scheduler_verbose"])
    """
    script = Path(script)
    with registry.registered(plugins), shimmed(script, adapter, shims, settings or {}) as launch:
        return exit_status(lambda: launch.execute(script, args))


@contextmanager
def shimmed(
    script: Path, adapter: Adapter | str | None, shims: Sequence[Shim | str], settings: Mapping[str, object]
) -> Iterator[Launch]:
    """A launch for the script with every shim that applies, and no hooks."""
    roots = roots_of(script)
    try:
        chosen, root = recognise(roots, adapter, script)
    except Unrecognised:
        chosen, root = _NO_ADAPTER, roots[0]
    with Patches(script=script.stem) as patches:
        launch = Launch(root, patches, script, settings={name: str(value) for name, value in settings.items()})
        launch.enter(with_shims(chosen, shims).shims)
        if launch.settings:
            raise InputError(f"--set {some(launch.settings)}: with the shims alone, only device can be set")
        yield launch
