"""CE-GZSL (Han et al. 2021): github.com/Hanzy1996/CE-GZSL."""

from pc_plugins import Adapter, cpu_fallback, hookimpl

from ._generative import generative


@hookimpl
def pc_adapters() -> list[Adapter]:
    """Its head reads features through the embedding network `MapNet`."""
    return [generative("ce-gzsl", "classifier_embed_contras", "LINEAR_LOGSOFTMAX", "util", "MapNet", [cpu_fallback])]
