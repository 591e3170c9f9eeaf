import torch
import torchvision
from torch import nn


class TransZero(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.att = nn.Parameter(torch.empty(config.num_class, config.num_attribute))
        self.mask_bias = nn.Parameter(torch.empty(1, config.num_class), requires_grad=False)
        self.V, self.W_1 = nn.Parameter(torch.empty(config.num_attribute, 8)), nn.Parameter(torch.empty(8, 2048))
        self.resnet101 = nn.Sequential(*list(torchvision.models.resnet101(pretrained=True).children())[:-2])

    def forward_attribute(self, embed):
        self.vec_bias = self.mask_bias.clone()
        return embed @ self.att.T + self.vec_bias

    def forward(self, imgs):
        pooled = nn.functional.normalize(self.resnet101(imgs).mean((2, 3)))
        return {"embed": self.forward_attribute(pooled @ (self.V @ self.W_1).T)}
