"""The adapter for CADA-VAE (Schönfeld et al. 2019): github.com/edgarschnfld/CADA-VAE-PyTorch.

pc-plugins run --plugin cada_vae.py model/single_experiment.py --dataset CUB --num_shots 0 --generalized True
"""

from pc_plugins import Adapter, Launch, cpu_fallback, hookimpl

CLASSIFIER = "final_classifier:CLASSIFIER"


def sized_data(launch: Launch) -> None:
    """The data set gets the length that today's DataLoader asks for."""
    launch.sites.after_import("data_loader", lambda module: setattr(module.DATA_LOADER, "__len__", lambda x: x.ntrain))


@hookimpl
def pc_adapters() -> list[Adapter]:
    cada_vae = Adapter(
        "cada-vae",
        head="vaemodel:LINEAR_LOGSOFTMAX.forward",
        kind="log-probabilities",
        evaluator=f"{CLASSIFIER}.val_gzsl",
        labels="evaluator.test_label",
        accuracy="evaluator.result",
        skip=[f"{CLASSIFIER}.fit_zsl", f"{CLASSIFIER}.val"],
        watch={"classifier": [f"{CLASSIFIER}.fit", f"{CLASSIFIER}.val_gzsl"]},
        seen="classifier.self.seenclasses",
        counts=lambda at: at.classifier.self.train_Y.long().bincount(),
        retrains=True,
        shims=[cpu_fallback, sized_data],
    )
    return [cada_vae]
