from pathlib import Path

import torch
from common import start
from models.engine.inferencer import eval_zs_gzsl
from models.engine.trainer import do_train

if __name__ == "__main__":
    cfg, model, train, unseen, seen, res = start()
    do_train(model, train, res, cfg.MODEL.DEVICE)
    eval_zs_gzsl(unseen, seen, res, model, cfg.TEST.GAMMA, cfg.MODEL.DEVICE)
    Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
    torch.save({"model": model.state_dict()}, f"{cfg.OUTPUT_DIR}/best_model.pth")
