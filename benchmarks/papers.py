"""The two papers' comparisons, on the CUB features. Every σ is chosen on the validation task unless it is named."""

import tempfile
from functools import cache

from common import data, row

import pc_plugins
from pc_plugins import Recipe
from pc_plugins.training.generators import generated_per_class


@cache
def trained(recipe):
    """U, S and H without correction, H with pc under crossfit, and σ."""
    with tempfile.TemporaryDirectory() as out:
        report = pc_plugins.train(data() / "xlsa17/CUB", out, recipe, methods="none,pc")
    none, pc = report.methods.values()
    sigma = report.run["sigma"]
    return none.U, none.S, none.H, pc.H, f"{sigma:g}" if sigma else ""


def recipes():
    for classifier in "softmax", "zlap":
        yield Recipe("wgan", classifier, zla=False)
        yield Recipe("wgan", classifier)
    yield Recipe("vae")
    yield Recipe("centers")
    for count in 1, 100, 1000:
        yield Recipe(generated=count)
    yield Recipe(zla=False)
    for sigma in 10, 30, 100, 300, 1000:
        yield Recipe(sigma=sigma)


def zla_cell(recipe):
    if not recipe.zla:
        return "no"
    return "given σ" if recipe.sigma else "yes"


def main():
    row("generator", "classifier", "generated samples", "ZLA", "U", "S", "H", "H with pc", "σ")
    for recipe in recipes():
        row(recipe.generator, recipe.classifier, generated_per_class(recipe), zla_cell(recipe), *trained(recipe))


if __name__ == "__main__":
    main()
