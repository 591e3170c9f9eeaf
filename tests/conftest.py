import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import write_images, write_xlsa
from hypothesis import settings

import pc_plugins
from pc_plugins.cli import main
from pc_plugins.plugins import registry

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not Path(os.environ.get("PC_PLUGINS_DATA", ""), "scores").is_dir():
        pytest.skip("PC_PLUGINS_DATA does not name the folder of real scores, features and images")
    return Path(os.environ["PC_PLUGINS_DATA"]).resolve()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, from an empty folder, and forgets the plugins that it loads."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        registry.reset()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def offer():
    """Registers what the listing hooks return, as in `offer(methods={"mine": fit})`, until the test ends."""

    def register(**offers):
        hooks = {f"pc_{kind}": pc_plugins.hookimpl(returning(value)) for kind, value in offers.items()}
        pc_plugins.register(type("Offer", (), hooks))

    def returning(value):
        return lambda: value

    yield register
    registry.reset()


@pytest.fixture
def refused(cli):
    """The one-line message of a command that must exit with status 2."""

    def run(*args):
        done = cli(*args)
        assert done.status == 2, done
        assert "Traceback" not in done.err
        return done.err.splitlines()[-1]

    return run


@pytest.fixture(scope="session")
def xlsa(tmp_path_factory):
    return write_xlsa(tmp_path_factory.mktemp("xlsa") / "TOY")


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path)


@pytest.fixture(scope="session")
def toy_backbone():
    """Puts a tiny network with fixed weights in timm's registry, so that nothing is downloaded."""
    import timm
    import torch

    class Toy(torch.nn.Module):
        num_features = 2048
        pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.5,) * 3}  # noqa: RUF012

        def forward_features(self, x):
            weights = torch.randn(2048, 3, 1, 1, generator=torch.Generator().manual_seed(0)).to(x)
            return torch.conv2d(torch.nn.functional.avg_pool2d(x, 32), weights).relu()

        def forward(self, x):
            return self.forward_features(x).mean((2, 3)) + x[:, :, :8].mean((1, 2, 3))[:, None]

    @timm.models.register_model
    def toy_backbone(**_):
        return Toy()

    return "toy_backbone"


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory, toy_backbone):
    """What `features` writes for all four upstreams."""
    root = tmp_path_factory.mktemp("images")
    made = write_images(root)
    pc_plugins.features(*made[:3], root / "toy", backbone=toy_backbone, word_vectors=made.vectors, maps=True)
    return root / "toy"
