"""The two papers' comparisons, on the CUB features. Every σ is chosen on the validation task unless it is named."""

import tempfile
from dataclasses import replace
from functools import cache

from common import data, row

import pc_plugins
from pc_plugins import Recipe


@cache
def trained(recipe):
    """U, S and H without correction, H with pc and with refine under crossfit, and σ."""
    with tempfile.TemporaryDirectory() as out:
        report = pc_plugins.train(data() / "xlsa17/CUB", out, recipe, methods="none,pc,refine")
    none, pc, refine = report.methods.values()
    return none.U, none.S, none.H, pc.H, refine.H, f"{report.run['sigma']:g}" if report.run["sigma"] else ""


if __name__ == "__main__":
    wgan = Recipe("wgan")
    row("generator", "classifier", "generated rows", "ZLA", "U", "S", "H", "H with pc", "H with refine", "σ")
    recipes = [replace(wgan, classifier=name, zla=zla) for name in ("softmax", "zlap") for zla in (False, True)]
    recipes += [Recipe("vae"), Recipe("centers")]
    recipes += [Recipe(generated=count) for count in (1, 100, 1000)]
    recipes += [Recipe(zla=False), *(Recipe(sigma=sigma) for sigma in (10, 30, 100, 300, 1000))]
    for recipe in recipes:
        count = recipe.generated or (10 if recipe.generator == "centers" else 100)
        zla = "no" if not recipe.zla else "given σ" if recipe.sigma else "yes"
        row(recipe.generator, recipe.classifier, count, zla, *trained(recipe))
