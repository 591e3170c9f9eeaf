"""CLIP, SigLIP and SigLIP 2 in Hugging Face transformers. The columns are the prompts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor

from pc_plugins import Adapter, Calls, PatchError, Rewrite, hookimpl

ADVICE = (
    "Call model(**inputs) with the images and the prompts, and read logits_per_image. To encode the prompts only once, "
    "put the product of get_image_features() and the text features in a module of your own, and patch that"
)


def _returns_loss(at: Calls) -> bool:
    """A subclass may lack the argument."""
    return bool(getattr(at.head, "return_loss", False))


def _field(at: Calls, name: str, position: int) -> Tensor:
    """With `return_dict=False` the output is a tuple, which starts with the loss if there is one."""
    output = at.head.result
    return output[position + _returns_loss(at)] if isinstance(output, tuple) else getattr(output, name)


def _logits(at: Calls) -> Tensor:
    """Half precision would come back shifted image by image, which spoils the transpose and SigLIP's sigmoid."""
    return _field(at, "logits_per_image", 0).float()


def _with_logits(at: Calls, logits: Tensor) -> Any:
    if _returns_loss(at):
        raise PatchError(
            "return_loss=True gives the contrastive loss of the model's own scores, which no plugin reaches: leave it "
            "out, and compute a loss from logits_per_image"
        )
    output = at.head.result
    if isinstance(output, tuple):
        return logits, logits.T, *output[2:]
    return replace(output, logits_per_image=logits, logits_per_text=logits.T)


def _masked_tokens(at: Calls) -> Tensor:
    """All that SigLIP reads. It pools the last position, so its padding changes the scores."""
    mask = getattr(at.head, "attention_mask", None)
    return at.head.input_ids if mask is None else at.head.input_ids.masked_fill(mask == 0, -1)


def _tokens_to_the_end(at: Calls) -> list[Tensor]:
    """All that CLIP reads. Old configurations give 2 as the end token, and the model then takes the largest id."""
    tokens = _masked_tokens(at).cpu()
    end = at.head.self.config.text_config.eos_token_id
    ends = (tokens if end == 2 else (tokens == end).int()).argmax(1)
    return [row[: last + 1] for row, last in zip(tokens, ends, strict=True)]


def _adapter(name: str, classes: list[str], prompts: Callable[[Calls], Iterable[Tensor]]) -> Adapter:
    models = [f"transformers.models.{cls.lower()}.modeling_{cls.lower()}:{cls}Model" for cls in classes]
    return Adapter(
        name,
        head=[f"{model}.forward" for model in models],
        scores=Rewrite(_logits, _with_logits),
        kind="logits",
        embedding=lambda at: _field(at, "image_embeds", 3),
        inputs="head.pixel_values",
        prompts=prompts,
        bypass=[f"{model}.get_image_features" for model in models],
        advice=ADVICE,
    )


@hookimpl
def pc_adapters() -> list[Adapter]:
    """They differ in what they read of a padded prompt."""
    return [_adapter("clip", ["CLIP"], _tokens_to_the_end), _adapter("siglip", ["Siglip", "Siglip2"], _masked_tokens)]
