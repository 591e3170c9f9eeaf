import torch
from common import start
from models.engine.inferencer import eval_zs_gzsl

cfg, model, _, unseen, seen, res = start()
model.load_state_dict(torch.load("checkpoints/best_model_cub.pth")["model"], strict=False)
eval_zs_gzsl(unseen, seen, res, model, cfg.TEST.GAMMA, cfg.MODEL.DEVICE)
