"""The comparison that `run` and `train` make when their long work is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pc_plugins.comparison import compare_methods, inductive_asides
from pc_plugins.errors import InputError
from pc_plugins.evaluation.inputs import Inputs, protocol_name
from pc_plugins.methods.method import Method
from pc_plugins.plugins.selection import choose_methods, method_names
from pc_plugins.reports.report import Report
from pc_plugins.scores.scores import Scores


@dataclass(frozen=True)
class Request:
    """The comparison that is to follow some long work, checked before that work starts."""

    methods: str | Sequence[str] | None
    settings: Mapping[str, Any]
    protocol: str
    seed: int
    chosen: dict[str, Method] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "protocol", protocol_name(self.protocol))
        object.__setattr__(self, "chosen", choose_methods(method_names(self.methods), self.settings))
        if self.protocol == "holdout":
            raise InputError("holdout needs validation samples of the unseen classes: give them to compare with --val")
        if self.methods and self.protocol == "inductive":
            for method in self.chosen.values():
                method.inductive_form()

    @property
    def needs_train(self) -> bool:
        """Whether it cannot be met without training scores."""
        is_named = bool(self.methods) and any(method.takes_train for method in self.chosen.values())
        return is_named or self.protocol == "inductive"

    def compare(self, inputs: Inputs) -> Report:
        """No method that cannot be fitted costs the report. Beside `crossfit`, the inductive figures are shown."""
        report = compare_methods(self.chosen, inputs, self.chosen, self.settings, seed=self.seed, figures=True)
        if self.protocol == "crossfit" and inputs.train:
            report.asides = inductive_asides(self.chosen, inputs)
        return report

    def inputs(self, test: Scores, val: Scores | None, train: Scores | None) -> Inputs:
        """Only `transfer` uses the validation task. Unusable training scores cost no report that can do without."""
        val = val if self.protocol == "transfer" else None
        try:
            return Inputs.checked(self.protocol, test, val, train)
        except InputError as error:
            if train is None or self.needs_train:
                raise
            test.notes += (f"The training scores are not used: {error}.",)
            return Inputs.checked(self.protocol, test, val, None)
