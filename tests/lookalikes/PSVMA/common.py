import os

import torch
from data.build import build_dataloader
from models.modeling.PSVMAModel.PSVMANet import build
from models.utils.utils import ReDirectSTD
from yacs.config import CfgNode


def start():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    model = {"DEVICE": "cuda", "ATTENTION": {"W2V_PATH": "w2v"}}
    cfg = CfgNode({"OUTPUT_DIR": "checkpoints", "MODEL": model, "DATASETS": {"NAME": "SUN"}, "TEST": {"GAMMA": 1.5}})
    cfg.freeze()
    ReDirectSTD()
    torch.manual_seed(0)
    return cfg, build(cfg), *build_dataloader(cfg)
