"""The Python blocks of docs/upstreams, after their page's first run. They need clones under PC_PLUGINS_UPSTREAMS."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from helpers import REPOS, ROOT, checkout

import pc_plugins

PYTHON = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN = re.compile(r"^\$ pc-plugins (run .*)", re.MULTILINE)
PAGES = [page for page in sorted((ROOT / "docs/upstreams").glob("*.md")) if page.stem in REPOS]
FOR_TOY_DATA = {"tf-vaegan": ["--syn_num", "20"]}
"""With more generated than real samples, H stays 0, and that script then fails in its last line."""


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON.search(page.read_text())], ids=lambda p: p.name)
def test_the_kept_model_predicts_what_its_kept_scores_do(page, cli, xlsa, image_folder):
    clone = checkout(REPOS[page.stem])
    Path("third_party").mkdir()
    Path("third_party", REPOS[page.stem]).symlink_to(clone)
    shutil.copytree(xlsa, "data/CUB")
    Path("data/animals").mkdir()
    Path("data/animals/feature_map_ResNet_101_animals.hdf5").symlink_to(next(image_folder.glob("*.hdf5")))
    text = page.read_text()
    done = cli(*shlex.split(RUN.findall(text.replace("\\\n", ""))[0]), *FOR_TOY_DATA.get(page.stem, []))
    assert done.status == 0, done.err

    names = {}
    exec("\n".join(PYTHON.findall(text)), names)
    scores = pc_plugins.load_scores(f"runs/{page.stem}/scores.npz")
    of_unseen = scores.logits[~scores.seen[scores.labels]]
    expected = names["correction"](of_unseen).argmax(1)
    assert len(names["predictions"]) >= 8
    assert torch.equal(names["predictions"], expected[: len(names["predictions"])])
