from torch import nn


class Block(nn.Identity):
    pass


class VisionTransformer(nn.Module):
    """It has no weights, so a file with only a head fits it."""
