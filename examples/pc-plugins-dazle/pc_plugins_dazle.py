"""The adapter for DAZLE (Huynh and Elhamifar 2020): github.com/hbdat/cvpr20_DAZLE."""

from pc_plugins import Adapter, cpu_fallback, hookimpl


@hookimpl
def pc_adapters() -> list[Adapter]:
    dazle = Adapter(
        "dazle",
        head="core.DAZLE:DAZLE.forward",
        scores="head.result.S_pp",
        seen="head.self.seenclass",
        bias=lambda at: at.head.self.vec_bias if at.head.self.is_bias else None,
        evaluator=["core.helper_func:val_gzsl", "core.helper_func:val_zs_gzsl"],
        labels="evaluator.test_label",
        accuracy=lambda at: at.evaluator.result[0] if isinstance(at.evaluator.result, tuple) else at.evaluator.result,
        loss="core.DAZLE:DAZLE.compute_aug_cross_entropy",
        loss_scores="loss.in_package.S_pp",
        shims=[cpu_fallback],
    )
    return [dazle]
