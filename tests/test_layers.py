import re
import subprocess
import sys

from helpers import ROOT

LAYERS = """errors machine scores methods evaluation files reports hooks adapters plugins rendering comparison results
training demo images testing runner cli"""


def test_imports_run_one_way():
    order, package = LAYERS.split(), ROOT / "pc_plugins"
    for level, layer in enumerate(order):
        files = list((package / layer).glob("*.py")) or [package / f"{layer}.py"]
        imported = {name for file in files for name in re.findall(r"from pc_plugins\.(\w+)", file.read_text())}
        assert imported <= set(order[: level + 1]), layer


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pc_plugins", "--help"], capture_output=True, text=True
    )
    assert "compare" in done.stdout
    assert "torch" not in done.stderr
