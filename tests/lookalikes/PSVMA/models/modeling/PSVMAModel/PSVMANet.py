import pickle

import torch
from models.modeling import utils
from models.modeling.backbone_vit.vit_model import VisionTransformer
from torch import nn


class AnyAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU()

    def forward(self, x):
        x = self.act(x)
        x *= 2
        return x


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x)


class PSVMANet(nn.Module):
    def __init__(self, basenet, c, attritube_num, cls_num, ucls_num, group_num, w2v, scale=20.0, device=None):
        super().__init__()
        self.cls_num, self.ucls_num, self.scls_num = cls_num, ucls_num, cls_num - ucls_num
        self.body = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), Block(12, 32), AnyAttention())
        self.out = nn.Linear(32, attritube_num)

    def compute_score(self, gs_feat, seen_att, att_all):
        scores = 20 * nn.functional.normalize(gs_feat) @ nn.functional.normalize(att_all).T
        kept = scores[:, -self.ucls_num :] if len(seen_att) == self.ucls_num else scores[:, : len(seen_att)]
        return kept, scores.mean()

    def forward(self, x, att=None, label=None, seen_att=None, att_all=None):
        scores, other = self.compute_score(self.out(self.body(x)), seen_att, att_all)
        return {"Cls_loss": nn.functional.cross_entropy(scores, label), "bias_loss": other} if self.training else scores


def build_PSVMANet(cfg):
    info = utils.get_attributes_info(cfg.DATASETS.NAME)
    VisionTransformer().load_state_dict(torch.load("../../pretrain_model_vit/vit_base_patch16_224.pth"), strict=False)
    with open(f"{cfg.MODEL.ATTENTION.W2V_PATH}/{cfg.DATASETS.NAME}_attribute.pkl", "rb") as file:  # noqa: PTH123
        vectors = pickle.load(file)
    return PSVMANet(None, 0, info["input_dim"], info["n"], info["m"], info["g"], vectors).to(cfg.MODEL.DEVICE)
