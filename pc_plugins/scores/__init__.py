"""Score matrices and their accuracy. This knows tensors only: no files, plugins or printing."""
