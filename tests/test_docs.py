"""Every `sh` and `python` block of the docs runs, page by page. Those marked `console` need clones or downloads."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, simulated, training
from typer.main import get_command

import pc_plugins
from pc_plugins.cli import app
from pc_plugins.plugins import registry

BLOCK = re.compile(r'^```(sh|python)(?: title="(.*)")?\n((?s:.*?))^```', re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, xlsa):
    shutil.copy(ROOT / "examples/tutorial/experiment.py", tmp_path)
    shutil.copytree(xlsa, tmp_path / "data/CUB")
    pc_plugins.save_scores(training(), tmp_path / "train_scores.npz")
    for name, scores in ("scores", simulated(each=100)), ("val", simulated(9)), ("new", simulated(seed=1)):
        pc_plugins.save_scores(scores, tmp_path / f"{name}.npz")
    commands, program = [], []
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).write_text(code)
        else:
            (commands if language == "sh" else program).append(code.replace("> adapter.py", "> draft.py"))
    (tmp_path / "page.py").write_text("\n".join(program))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "\n".join([*commands, "python page.py"])
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["entropy_gate.py", "margin.py", "top5.py"])
def test_the_docs_show_the_example_plugins_as_they_are(name):
    assert ("python", name, (ROOT / "examples" / name).read_text()) in BLOCK.findall(
        (ROOT / "docs/hooks.md").read_text()
    )


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/*/*.md")], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_option_setting_and_public_name_is_documented():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md")) + (ROOT / "README.md").read_text()
    commands = get_command(app).commands.values()
    options = {name for command in commands for option in command.params for name in option.opts if name[0] == "-"}
    assert {name for name in options if not re.search(rf"{name}(?![\w-])", manual)} == set()

    parameters = (inspect.signature(method.function).parameters for method in registry.methods().values())
    settings = {name for names in parameters for name in names} - {"scores", "train"}
    assert {name for name in settings if f"| `{name}` |" not in (ROOT / "docs/methods.md").read_text()} == set()

    listed = re.findall(r":: pc_plugins\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(listed) == set(pc_plugins.__all__) - {"Shim"}
