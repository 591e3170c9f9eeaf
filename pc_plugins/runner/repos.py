"""Recognising a checkout, and making its code importable."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from pc_plugins.errors import InputError, PatchError, some
from pc_plugins.files.disk import PathLike
from pc_plugins.hooks.adapter import Adapter
from pc_plugins.hooks.launch import Launch, Shim
from pc_plugins.hooks.patches import Patches, split
from pc_plugins.hooks.shim_names import named_shim
from pc_plugins.plugins import registry


class Unrecognised(InputError, PatchError):
    """No adapter knows a repo."""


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
        if not source and script and adapter.evaluator and _imports_installed(script, module, root):
            present += 1
        elif not source:
            missing.append(target)
        elif all(name.encode() in source for name in path):
            present += 1
    return _Survey(adapter, root, missing, present)


def _imports_installed(script: Path, module: str, root: Path) -> bool:
    """Whether the script imports an installed package that has this module, as CoOp does Dassl."""
    package = module.partition(".")[0]
    is_imported = re.search(rf"^\s*(from|import) {re.escape(package)}\b".encode(), script.read_bytes(), re.MULTILINE)
    spec = find_spec(package) if is_imported and _is_installed(module, root) else None
    folders = spec.submodule_search_locations if spec else None
    return any(Path(folder, *module.split(".")[1:]).with_suffix(".py").is_file() for folder in folders or ())


def roots_of(script: Path) -> list[Path]:
    """Where a script's repo may begin."""
    if not script.is_file():
        raise InputError(f"{script}: no such script")
    return [*script.resolve().parents[:2], Path.cwd()]


def recognise(roots: list[Path], named: Adapter | str | None, script: Path | None = None) -> tuple[Adapter, Path]:
    """The adapter with most hook points under one of the roots. A lone one of the user's needs no naming."""
    own = registry.user_adapters()
    if not named and script and len(own) == 1 and _fits(own[0], roots, script):
        named = own[0]
    candidates = [registry.named_adapter(named)] if named else reversed(registry.adapters().values())
    surveys = [_survey(adapter, root, script) for adapter in candidates for root in roots]
    adapter, root, missing, present = max(surveys, key=_Survey.rank)
    if not named and not present:
        raise Unrecognised(
            f"no adapter recognises {roots[0]}: name one with --adapter ({some(registry.adapters())}), load yours with "
            "--plugin FILE, or let `pc-plugins find` draft one"
        )
    if missing and (script is None or not all(_is_installed(split(one)[0], root) for one in missing)):
        problem = f"the hook point {some(missing)} of the {adapter.name} adapter is missing from {root}"
        if named:
            raise PatchError(problem)
        raise Unrecognised(f"{problem}: if this is another repo, let `pc-plugins find` draft its adapter")
    return adapter, root


def _fits(adapter: Adapter, roots: list[Path], script: Path) -> bool:
    """A registered adapter may be for another repo. It gives way only to one that recognises this."""
    others = [other for other in registry.adapters().values() if other is not adapter]
    is_recognised = any(_survey(other, root, script).present for other in others for root in roots)
    return not is_recognised or any(_survey(adapter, root, script).present for root in roots)


def _is_installed(module: str, root: Path) -> bool:
    package = module.partition(".")[0]
    return not (root / package).exists() and find_spec(package) is not None


def with_shims(adapter: Adapter, shims: Sequence[Shim | str]) -> Adapter:
    """The adapter, with those shims too and the ones that the user's plugins offer."""
    return replace(
        adapter, shims=list(dict.fromkeys([*adapter.shims, *map(named_shim, shims), *registry.user_shims()]))
    )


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
