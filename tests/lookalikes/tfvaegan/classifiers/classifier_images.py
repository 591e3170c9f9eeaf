"""The CE-GZSL stand-in's classifier, under this repo's names."""

from pathlib import Path

_twin = Path(__file__).parents[2] / "CE-GZSL" / "classifier_embed_contras.py"
exec(_twin.read_text().replace("LINEAR_LOGSOFTMAX", "LINEAR_LOGSOFTMAX_CLASSIFIER"))  # CLASSIFIER.val_gzsl and forward
