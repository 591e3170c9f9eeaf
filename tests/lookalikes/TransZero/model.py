import torch
from torch import nn


class TransformerDecoderLayer(nn.TransformerDecoderLayer):
    def forward(
        self, tgt, memory, tgt_mask=None, memory_mask=None, tgt_key_padding_mask=None, memory_key_padding_mask=None
    ):
        return tgt + memory


class TransZero(nn.Module):
    def __init__(self, config, att, init_w2v_att, seenclass, unseenclass):
        super().__init__()
        self.att, self.seenclass, self.unseenclass = nn.Parameter(att, requires_grad=False), seenclass, unseenclass
        self.decoder = nn.TransformerDecoder(TransformerDecoderLayer(2, 1, 2), 1)
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(config.dim_f, att.shape[1]))
        assert config.num_class == len(att)

    def forward(self, input):
        pooled = input.flatten(2).mean(2)[None]
        self.vec_bias = torch.ones(1, len(self.att)).cuda().index_fill(1, self.seenclass.cuda(), -1)
        embed = self.embed(self.decoder(pooled, pooled)[0])
        scores = embed @ self.att.T + self.vec_bias
        return {"pred": scores, "S_pp": scores, "embed": embed}

    def compute_aug_cross_entropy(self, in_package):
        return nn.functional.cross_entropy(in_package["pred"] - self.vec_bias, in_package["batch_label"])

    def compute_loss(self, in_package):
        return {"loss_CE": self.compute_aug_cross_entropy(in_package), "loss_cal": in_package["pred"].mean()}
