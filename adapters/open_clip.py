"""open_clip's CLIP and SigLIP models. Only `get_logits` makes scores, and its columns are the prompts."""

from pc_plugins import Adapter, Rewrite, hookimpl

MODELS = ["open_clip.model:CLIP", "open_clip.model:CustomTextCLIP"]
ENCODERS = [f"{model}.{method}" for model in MODELS for method in ("encode_image", "_encode_image")]
"""`get_logits` and `forward` call one or the other, depending on the release."""

OPEN_CLIP = Adapter(
    "open-clip",
    head=[f"{model}.get_logits" for model in MODELS],
    # Half precision would come back shifted image by image, which spoils the transpose.
    scores=Rewrite(lambda at: at.head.result[0].float(), lambda at, logits: (logits, logits.T)),
    kind="logits",
    watch={"encoder": ENCODERS},
    embedding="encoder.result",
    inputs="head.image",
    prompts=lambda at: at.head.text.cpu(),
    bypass=[*ENCODERS, *(f"{model}.forward_intermediates" for model in MODELS)],
    advice="Call model.get_logits(images, tokens), since forward() returns only features. To encode the prompts only "
    "once, put the product of encode_image() and the text features in a module of your own, and patch that",
)


@hookimpl
def pc_adapters() -> list[Adapter]:
    """One adapter serves both model classes."""
    return [OPEN_CLIP]
