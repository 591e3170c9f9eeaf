"""The breaks that recur in old repos: the error names its shim, and the shim mends it."""

import builtins
from pathlib import Path

import pytest
from helpers import ROOT

BREAKS = {
    "unused_imports=absent_package": "import absent_package.part as part\nfrom absent_package.other import thing",
    "one_element_scalars": "(2 * weight).sum().backward(torch.FloatTensor([1]))",
    "scheduler_verbose": (
        "torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, verbose=True)\n"
        "class Warmup(torch.optim.lr_scheduler._LRScheduler):\n"
        "    def get_lr(self): return self.base_lrs\n"
        "Warmup(optimizer, -1, False)"
    ),
    "pickled_checkpoints": "import fractions\ntorch.save(fractions.Fraction(1, 2), 'x.pt')\ntorch.load('x.pt')",
}
START = "import torch\nweight = torch.ones(2, requires_grad=True)\noptimizer = torch.optim.SGD([weight], 0.1)\n"


@pytest.mark.parametrize("shim", BREAKS)
def test_an_error_names_the_shim_that_mends_it(cli, shim):
    original = builtins.__import__
    Path("stage.py").write_text(f"{START}{BREAKS[shim]}\nprint('done')")
    failed = cli("run", "--shims-only", "stage.py")
    assert (failed.status, failed.err.splitlines()[-1].endswith(f"--shim {shim}")) == (1, True)
    mended = cli("run", "--shims-only", "--shim", shim, "stage.py")
    assert (mended.status, mended.out) == (0, "done\n")
    assert cli("run", "--shims-only", "stage.py").status == 1, "the shim is undone"
    assert builtins.__import__ is original and not Path("pc-plugins-runs").exists()


@pytest.mark.parametrize("use", ["absent.run()", "class Mine(absent.Base): pass", "if absent.enabled: pass"])
def test_an_import_that_is_used_is_refused(refused, use):
    Path("stage.py").write_text(f"import absent\n{use}")
    assert "install absent" in refused("run", "--shims-only", "--shim", "unused_imports=absent", "stage.py")


def test_code_that_looks_for_a_missing_package_does_not_find_it(cli):
    Path("stage.py").write_text(
        "import importlib.util, absent\nassert not importlib.util.find_spec('absent')\n"
        "try:\n    import absent\nexcept ImportError:\n    print('without')"
    )
    assert cli("run", "--shims-only", "--shim", "unused_imports=absent", "stage.py").out == "without\n"


def test_a_plugin_offers_shims_and_its_lone_adapter_needs_no_name(cli):
    Path("mine.py").write_text(
        "import pc_plugins as pc\n"
        "@pc.hookimpl\n"
        "def pc_shims(): return [pc.unused_imports('absent')]\n"
        "@pc.hookimpl\n"
        "def pc_adapters():\n"
        "    return [pc.Adapter('mine', head='experiment:Net.forward', scores='head.result.log_probs',\n"
        "        seen='head.self.seen_classes', evaluator='experiment:validate',\n"
        "        labels=pc.Batches('evaluator.loader', 1))]\n"
    )
    Path("main.py").write_text(
        "import absent, experiment as e\nattributes, seen, _, *loaders = e.make_data()\n"
        "model = e.Net(attributes, seen)\n[e.validate(model, loader) for loader in loaders]"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/tutorial")
        done = cli("run", "--plugin", "mine.py", "--methods", "cs", "main.py")
    assert "mine: 750 samples" in done.out and "Shims: unused_imports" in done.out
