"""Who may import whom, whatever form the import takes."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

import pytest
from helpers import ROOT

import pc_plugins

LAYERS = """errors machine scores hooks methods evaluation files reports adapters plugins tap patching rendering
fitting comparison lightning request results training demo images testing runner finder cli __main__""".split()  # noqa: SIM905
PUBLIC = {
    node.names[0].name: f"pc_plugins.{node.module}"
    for node in ast.parse((ROOT / "pc_plugins/__init__.pyi").read_text()).body
    if isinstance(node, ast.ImportFrom)
}
FILES = {
    ".".join(["pc_plugins", *path.relative_to(ROOT / "pc_plugins").with_suffix("").parts]): path
    for path in [*ROOT.glob("pc_plugins/*.py"), *ROOT.glob("pc_plugins/*/*.py")]
}
del FILES["pc_plugins.__init__"]


def mentions(source, module):
    """Each name of ours that is imported, read as an attribute of the package, or spelt in a string."""
    tree, found = ast.parse(source), set()
    imports = [alias for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    package_names = {"pc_plugins", *(alias.asname for alias in imports if alias.name == "pc_plugins")}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            found |= {f"{base}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in package_names:
            found.add(f"pc_plugins.{node.attr}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"[\w.]+", node.value):
            found.add(node.value)
    found |= {alias.name for alias in imports}
    return {name for name in found if name.startswith("pc_plugins.") and name != "pc_plugins.__version__"}


def modules_used(source, module):
    used = set()
    for name in mentions(source, module):
        name = PUBLIC.get(name.removeprefix("pc_plugins."), name)
        while name.count(".") > 1 and name not in FILES:
            name = name.rpartition(".")[0]
        used.add(name)
    return used


USES = {module: modules_used(path.read_text(), module) for module, path in FILES.items()}


def layer(module):
    return module.split(".")[1]


def layers_used_by(name):
    return {layer(used) for module in FILES if layer(module) == name for used in USES[module]}


@pytest.mark.parametrize(
    "source",
    [
        "from pc_plugins.methods.zla import ZLA",
        "from pc_plugins.methods import zla",
        "from pc_plugins import ZLA as Z",
        "import pc_plugins.methods.zla",
        "import pc_plugins as p; p.ZLA",
        "from ..methods.zla import ZLA",
        "def f():\n    from ..methods import zla",
        "if TYPE_CHECKING:\n    from pc_plugins import ZLA",
        "importlib.import_module('pc_plugins.methods.zla')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert modules_used(source, "pc_plugins.hooks.forward") == {"pc_plugins.methods.zla"}


@pytest.mark.parametrize("name", sorted({layer(module) for module in FILES}))
def test_imports_run_one_way(name):
    assert layers_used_by(name) <= set(LAYERS[: LAYERS.index(name) + 1])


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter({module: used - {module} for module, used in USES.items()}).prepare()


def test_the_hooks_know_no_correction_zla_or_recorder_and_the_mathematics_knows_no_hooks():
    assert layers_used_by("hooks") == {"errors", "machine", "scores", "hooks"}
    for name in "scores", "methods", "evaluation":
        assert layers_used_by(name) <= {"errors", "scores", "methods", "evaluation"}


def test_the_adapters_import_only_the_public_api():
    adapters = [module for module in FILES if layer(module) == "adapters"]
    names = {name for module in adapters for name in mentions(FILES[module].read_text(), module)}
    outside = {name.removeprefix("pc_plugins.") for name in names if layer(name) != "adapters"}
    assert "Adapter" in outside
    assert outside <= set(pc_plugins.__all__)


def test_the_core_does_not_know_psvma():
    core = [path for module, path in FILES.items() if layer(module) != "adapters"]
    assert [path for path in core if "psvma" in path.read_text().lower()] == []


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pc_plugins", "--help"], capture_output=True, text=True
    )
    assert "compare" in done.stdout
    assert "torch" not in done.stderr
