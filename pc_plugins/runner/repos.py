"""Recognising a checkout, and making its code importable."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from pc_plugins.errors import InputError, PatchError, some
from pc_plugins.files.disk import PathLike
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Launch
from pc_plugins.hooks.patches import Patches, split
from pc_plugins.plugins import registry


class _Survey(NamedTuple):
    """How well an adapter fits a folder."""

    adapter: Adapter
    root: Path
    missing: list[str]
    """The hook points whose file is missing."""
    present: int
    """How many others have their names in their file."""

    def rank(self) -> tuple[bool, bool, int]:
        return self.present > 0, not self.missing, self.present


def _survey(adapter: Adapter, root: Path, script: Path | None) -> _Survey:
    missing = []
    present = 0
    for _, target in adapter.targets("head", "evaluator"):
        module, path = split(target)
        base = root.joinpath(*module.split("."))
        files = [script] if module == "__main__" and script else [base.with_suffix(".py"), base / "__init__.py"]
        source = next((file.read_bytes() for file in files if file.is_file()), None)
        if not source:
            missing.append(target)
        elif all(name.encode() in source for name in path):
            present += 1
    return _Survey(adapter, root, missing, present)


def recognise(roots: list[Path], named: Adapter | str | None, script: Path | None = None) -> tuple[Adapter, Path]:
    """The adapter with most hook points under one of the roots. Among equals, a plugin's goes before a built-in one."""
    candidates = [registry.named_adapter(named)] if named else reversed(registry.adapters().values())
    surveys = [_survey(adapter, root, script) for adapter in candidates for root in roots]
    adapter, root, missing, present = max(surveys, key=_Survey.rank)
    if not named and not present:
        raise InputError(
            f"no adapter recognises {roots[0]}: name one with --adapter ({some(registry.adapters())}), load yours with "
            "--plugin FILE, or let `pc-plugins find` draft one"
        )
    if missing and (present or script is None or not _may_be_installed(missing)):
        raise PatchError(f"the hook point {some(missing)} of the {adapter.name} adapter is missing from {root}")
    return adapter, root


def _may_be_installed(targets: list[str]) -> bool:
    return all(find_spec(split(target)[0].partition(".")[0]) for target in targets)


@contextmanager
def upstream(root: PathLike, adapter: Adapter | str | None = None, *, device: str | None = None) -> Iterator[None]:
    """Import and use a checkout's modules on today's torch, with its adapter's shims.

    Args:
        root: The checkout's folder.
        adapter: An adapter or its name. By default the one that recognises the repo.
        device: `cpu`, `cuda` or `cuda:N`. By default a GPU if there is one.

    Yields:
        Nothing. On leaving, the shims are undone and the repo's modules are forgotten.

    Example:
        >>> with upstream("third_party/TransZero"):
        ...     from model import TransZero
    """
    if not Path(root).is_dir():
        raise InputError(f"{root}: no such folder")
    chosen, root = recognise([Path(root).resolve()], adapter)
    with Patches() as sites:
        Launch(root, sites, settings={"device": device} if device else {}).enter(chosen.shims)
        yield
