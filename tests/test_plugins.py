import sys
from pathlib import Path

import pytest
import torch
from helpers import REPOS, simulated
from torch import nn

import pc_plugins
from pc_plugins.plugins import registry

PLUGIN = """
import torch
from pc_plugins import Adapter, Correction, hookimpl

@hookimpl
def pc_methods():
    return {"centre": lambda scores: Correction(-torch.cat(list(scores.blocks())).mean(0))}

@hookimpl
def pc_formats():
    return {"best": lambda reports: max(reports[0].methods, key=lambda name: reports[0].methods[name].H)}

@hookimpl
def pc_adapters():
    return [Adapter("mine", head="net:Net.forward")]
"""


def install(folder, monkeypatch, source):
    (folder / "lab-1.2.dist-info").mkdir()
    (folder / "lab-1.2.dist-info/METADATA").write_text("Name: lab\nVersion: 1.2\n")
    (folder / "lab-1.2.dist-info/entry_points.txt").write_text("[pc_plugins]\nours = lab_plugin\n")
    (folder / "lab_plugin.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "lab_plugin", raising=False)
    registry.reset()


def test_the_built_in_adapters_are_listed(cli):
    lines = [line.split(maxsplit=2) for line in cli("adapters").out.splitlines()]
    assert all(["adapter", name, "built in"] in lines for name in REPOS)


@pytest.mark.parametrize("way", ["file", "package"])
def test_a_plugin_adds_an_adapter_a_method_and_a_format(cli, tmp_path, monkeypatch, way):
    Path("mine.py").write_text(PLUGIN)
    option = ["--plugin", "mine.py"] if way == "file" else install(tmp_path, monkeypatch, PLUGIN) or []
    origin = "file mine.py" if way == "file" else "package lab 1.2"
    assert [line.split()[1] for line in cli("adapters", *option).out.splitlines() if origin in line] == [
        "mine",
        "centre",
        "best",
    ]
    pc_plugins.save_scores(simulated(), "x.npz")
    assert cli("compare", "x.npz", *option, "--methods", "none,centre", "--format", "best=-").out == "centre"


def test_being_installed_is_not_enough_to_change_a_model(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "def pc_eval_logits(logits): return logits + 1")
    model = nn.Identity().eval()
    with pc_plugins.patch(model):
        assert model(torch.zeros(1, 3)).sum() == 0
    with pc_plugins.patch(model, sys.modules["lab_plugin"]):
        assert model(torch.zeros(1, 3)).sum() == 3
    monkeypatch.undo()
    registry.reset()


def test_registering_in_python():
    class Net(nn.Module):
        def forward(self, x):
            return {"out": x}

    sys.modules[__name__].Net = Net
    key = pc_plugins.register(pc_plugins.Adapter("net", head=f"{__name__}:Net.forward", scores="head.result.out"))
    with pc_plugins.patch(net := Net().eval(), pc_plugins.Correction(torch.ones(3))):
        assert net(torch.zeros(1, 3))["out"].tolist() == [[1, 1, 1]]
    pc_plugins.unregister(key)
    assert "net" not in registry.adapters()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_module", "No module named 'absent_module'"),
        ("def broken(:", "SyntaxError"),
        (PLUGIN.replace("pc_formats", "pc_format"), "unknown hook 'pc_format'"),
        (PLUGIN.replace('"centre"', '"pc"'), "name 'pc' is in use (built in)"),
        (PLUGIN.replace('"mine"', '"psvma"'), "name 'psvma' is in use"),
        (PLUGIN.replace("@hookimpl", ""), "offers nothing"),
        (PLUGIN.replace("net:Net", "net.Net"), "module:Class.method"),
    ],
)
def test_a_broken_plugin_stops_the_command_and_is_named(refused, tmp_path, monkeypatch, source, message):
    Path("mine.py").write_text(source)
    assert "mine.py" in (line := refused("adapters", "--plugin", "mine.py")) and message in line
    install(tmp_path, monkeypatch, source)
    assert "ours (lab 1.2)" in (line := refused("adapters")) and message in line
