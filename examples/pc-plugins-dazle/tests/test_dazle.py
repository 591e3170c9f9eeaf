"""The contract, on a stand-in and on the real repo where PC_PLUGINS_UPSTREAMS holds a clone of it."""

import os
from pathlib import Path

import pytest
import torch

import pc_plugins
from pc_plugins.testing import AdapterContract, Example

ROOTS = [Path(__file__).parent / "lookalike", Path(os.environ.get("PC_PLUGINS_UPSTREAMS", "")) / "cvpr20_DAZLE"]


class TestDazle(AdapterContract):
    adapter = "dazle"

    @pytest.fixture(params=ROOTS, ids=["lookalike", "real"])
    def example(self, request):
        if not request.param.is_dir():
            pytest.skip("PC_PLUGINS_UPSTREAMS does not hold cvpr20_DAZLE")
        with pc_plugins.upstream(request.param, "dazle", device="cpu"):
            from core import helper_func
            from core.DAZLE import DAZLE

            torch.manual_seed(0)
            seen, unseen, att = torch.tensor([0, 2, 3, 5]), torch.tensor([1, 4]), torch.randn(6, 8)
            model = DAZLE(16, 5, None, att.numpy(), att, seen, unseen, 0.1, is_bias=True, is_conservative=True)
            maps, labels = torch.randn(240, 16, 2, 2), torch.arange(240) % 6
            of_seen, package = torch.isin(labels, seen), {"model": model, "device": "cpu", "batch_size": 50}

            def evaluate():
                model.eval()
                s = helper_func.val_gzsl(maps[of_seen], labels[of_seen], seen, package)
                return helper_func.val_zs_gzsl(maps[~of_seen], labels[~of_seen], unseen, package)[0], s

            def loss():
                batch = model.train()(maps[of_seen]) | {"batch_label": torch.eye(6)[labels[of_seen]]}
                return model.compute_aug_cross_entropy(batch)

            yield Example(model, evaluate, model(maps)["S_pp"] - model.vec_bias, labels, seen, loss)
