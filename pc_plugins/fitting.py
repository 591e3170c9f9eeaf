"""Fit one method."""

from typing import Any

from pc_plugins import __version__
from pc_plugins.evaluation.inputs import FOLDED, Inputs
from pc_plugins.evaluation.protocols import fit_under
from pc_plugins.files.disk import PathLike
from pc_plugins.files.scores import as_scores
from pc_plugins.methods.confidence import with_temperature
from pc_plugins.methods.correction import Correction
from pc_plugins.methods.method import Method
from pc_plugins.plugins.selection import choose_methods
from pc_plugins.scores.scores import Scores, labels_digest


def fit(
    method: str,
    scores: Scores | PathLike | None = None,
    *,
    train: Scores | PathLike | None = None,
    val: Scores | PathLike | None = None,
    protocol: str | None = None,
    **settings: Any,
) -> Correction:
    """Fit a method. Under every protocol but `crossfit`, it is the very correction that `compare` evaluates.

    Args:
        method: `cs`, `pc`, `match`, `refine`, `anchor` or a plugin's.
        scores: Scores or a score file, with labels or without. `inductive` and `holdout` need none.
        train: The same model's scores on its labelled training samples.
        val: Validation scores, for `holdout`, `transfer` or `inductive`.
        protocol: By default `inductive` without `scores`, `unlabelled` without labels, and otherwise all the labels.
        **settings: The method's own, such as `alpha` or `target`. Those left out are tuned on the labels, if any.

    Returns:
        The correction, which knows its classes and what it was fitted on.

    Raises:
        InputError: If there is no such method or setting, or the method cannot be fitted on these scores.

    Example:
        >>> correction = fit("pc", tap.scores(), target="uniform")
        >>> correction = fit("anchor", train="train_scores.npz")
    """
    name = method.lower()
    chosen = choose_methods([name], settings)[name]
    return fit_method(name, chosen, Inputs.checked(protocol, as_scores(scores), as_scores(val), as_scores(train)))


def fit_method(name: str, method: Method, inputs: Inputs) -> Correction:
    """`fit`, for a method that has its settings and inputs that are checked."""
    source = inputs.source
    if inputs.protocol in (*FOLDED, "oracle"):
        source.checked_labels()
    elif inputs.protocol != "holdout":
        source = source.unlabelled()
    correction = fit_under(method, inputs).correction
    if inputs.protocol != "inductive":  # training samples say nothing of how sure a model should be
        correction = with_temperature(correction, source)
    fitted_on = {
        "name": source.name,
        "rows": source.rows,
        "kind": source.kind or "logits",
        "labelled": source.labels is not None,
        "sha256": source.sha256,
        "labels_sha256": labels_digest(source),
        "protocol": inputs.protocol,
        "pc-plugins": __version__,
    }
    return correction.having(
        method=name,
        seen=source.seen.clone(),
        class_names=source.class_names,
        prompt_digests=source.prompt_digests,
        fitted_on=fitted_on,
    )
