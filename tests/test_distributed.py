"""Two gloo processes on loopback give the result of one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, report_in, simulated, training

import pc_plugins

SCRIPT = Path(__file__).with_name("ranks.py")


@pytest.fixture(scope="module")
def expected():
    return {
        name: result.H for name, result in pc_plugins.compare(simulated(15, 23), train=training(15)).methods.items()
    }


def torchrun(folder, *args):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    path = os.pathsep.join(map(str, [SCRIPT.parent, ROOT]))
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "PYTHONPATH": path}
    command = [sys.executable, "-m", "torch.distributed.run", *ranks, *map(str, args)]
    subprocess.run(command, cwd=folder, env=os.environ | loopback, check=True, timeout=300)


def test_patch_and_compare(tmp_path, expected):
    torchrun(tmp_path, SCRIPT, "rank")
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first["H"] == second["H"] == pytest.approx(expected, abs=1e-6)
    assert (first["rows"], first["held"], second["held"]) == (345, 173, 172)


def test_run(tmp_path, expected):
    (tmp_path / "plugin.py").write_text(
        "import pc_plugins, ranks\n@pc_plugins.hookimpl\ndef pc_adapters(): return [ranks.ADAPTER]"
    )
    torchrun(tmp_path, "-m", "--", "pc_plugins", "run", "--plugin=plugin.py", "--out=out", SCRIPT, "evaluate")
    found = {name: result["H"] for name, result in report_in(tmp_path / "out")["methods"].items()}
    assert found == pytest.approx(expected, abs=1e-6)
    assert sum(pc_plugins.load_scores(path).rows for path in tmp_path.glob("out/scores.rank*.npz")) == 345


def test_a_patch_is_idle_only_if_no_rank_acted_and_no_rank_waits_for_one_that_has_no_patch(tmp_path):
    torchrun(tmp_path, SCRIPT, "idle")
    outcomes = [json.loads((tmp_path / f"idle{rank}.json").read_text()) for rank in (0, 1)]
    assert outcomes == [[False, True, False, True], [False, True]]
