"""A stand-in with DAZLE's hook points, and none of its code."""

import torch


class DAZLE(torch.nn.Module):
    def __init__(self, dim_f, dim_v, init_w2v_att, att, normalize_att, seenclass, unseenclass, lambda_, **options):
        super().__init__()
        self.seenclass, self.is_bias, self.fc = seenclass, options["is_bias"], torch.nn.Linear(dim_f, len(att))
        self.vec_bias = torch.ones(1, len(att)).index_fill(1, seenclass, -1)

    def forward(self, Fs):
        return {"S_pp": self.fc(Fs.sum((2, 3))) + self.vec_bias}

    def compute_aug_cross_entropy(self, in_package):
        return torch.nn.functional.cross_entropy(in_package["S_pp"] - self.vec_bias, in_package["batch_label"])
