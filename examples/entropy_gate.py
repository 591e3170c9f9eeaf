"""A nonlinear map of the evaluation logits: the more unsure the model is, the more the seen classes lose."""

import math

from pc_plugins import hookimpl


@hookimpl
def pc_eval_logits(logits, context):
    log_p = logits.log_softmax(-1)
    entropy = -(log_p.exp() * log_p).nansum(-1, keepdim=True) / math.log(logits.shape[-1])
    return logits - 8 * entropy * context.seen
