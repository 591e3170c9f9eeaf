"""A term in the training logits: the true class has to win by a margin."""

from torch.nn.functional import one_hot

from pc_plugins import hookimpl


@hookimpl
def pc_train_logits(logits, context):
    return logits - 2.0 * one_hot(context.labels, logits.shape[-1])
