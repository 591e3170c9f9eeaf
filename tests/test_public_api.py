"""`help()` is enough to use any public name."""

import dataclasses
import inspect
import re

import pytest
import torch
from helpers import simulated

import pc_plugins
import pc_plugins.testing

NAMES = {name: getattr(module, name) for module in (pc_plugins, pc_plugins.testing) for name in module.__all__}
del NAMES["Shim"]  # a type alias


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_has_the_arguments_the_result_and_an_example(name):
    thing = NAMES[name]
    text = inspect.getdoc(thing)
    assert ">>> " in text
    if (inspect.isclass(thing) and issubclass(thing, Exception)) or name == "Tap":
        return
    signature = inspect.signature(thing)
    arguments = [argument for argument in signature.parameters if not argument.startswith("_")]
    assert [argument for argument in arguments if not re.search(rf"^ +\**{argument}:", text, re.MULTILINE)] == []
    if inspect.isfunction(thing) and signature.return_annotation is not None:
        assert re.search("^(Returns|Yields):", text, re.MULTILINE)


def test_every_public_object_has_a_short_repr(xlsa):
    scores, kept = simulated(200, 5), []
    spy = type("Spy", (), {"pc_eval_logits": lambda self, context: kept.append(context)})()
    with pc_plugins.patch(model := torch.nn.Identity().eval(), spy) as tap:
        model(scores.logits)
    report = pc_plugins.compare(scores, "cs,pc")
    objects = [scores, tap, tap.adapter, *kept, report, report.methods["pc"], pc_plugins.fit("refine", scores)]
    objects += [pc_plugins.ZLA(scores.seen * 9, 2), pc_plugins.ZLALoss(scores.seen * 9, 2), pc_plugins.load_xlsa(xlsa)]
    objects += [pc_plugins.Recipe(), pc_plugins.Method(print), pc_plugins.Rule.parse("pc>cs"), pc_plugins.Finder(".")]
    for thing in objects:
        assert len(repr(thing)) < 90, repr(thing)
        assert "object at 0x" not in repr(thing)
        assert not dataclasses.is_dataclass(thing) or "tensor(" not in repr(thing)
