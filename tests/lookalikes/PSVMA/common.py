import argparse
import os

import torch
from data.build import build_dataloader
from models.modeling.PSVMAModel.PSVMANet import build_PSVMANet
from models.utils.utils import ReDirectSTD
from yacs.config import CfgNode


def start():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    model = {"DEVICE": "cuda", "ATTENTION": {"W2V_PATH": "w2v"}}
    cfg = CfgNode({"OUTPUT_DIR": "checkpoints", "MODEL": model, "DATASETS": {"NAME": "SUN"}, "TEST": {"GAMMA": 1.5}})
    cfg.DTYPE = "float32"
    parser = argparse.ArgumentParser()
    parser.add_argument("--config-file", default=None)
    parser.add_argument("--local_rank", type=int, default=0)
    args = parser.parse_args()
    print(f"rank {args.local_rank}")
    if args.config_file:
        cfg.merge_from_file(args.config_file)
    cfg.freeze()
    ReDirectSTD()
    torch.manual_seed(0)
    return cfg, build_PSVMANet(cfg), *build_dataloader(cfg)
