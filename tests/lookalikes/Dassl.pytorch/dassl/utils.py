import torch


def load_checkpoint(fpath):
    return torch.load(fpath)
