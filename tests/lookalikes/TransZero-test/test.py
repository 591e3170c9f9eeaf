import argparse
import json
from pathlib import Path

import torch
import utils
from dataset import UNIDataloader
from model import TransZero


def run_test(config):
    data, model = UNIDataloader(config), TransZero(config)
    model.load_state_dict(torch.load(config.saved_model), strict=False)
    s, u, h = utils.eval_zs_gzsl(config, data, model.to(config.device))
    print(f"unseen={u:.4f}, seen={s:.4f}, h={h:.4f}")


parser = argparse.ArgumentParser()
parser.add_argument("--config", default="config/CUB_GZSL.json")
run_test(argparse.Namespace(**json.loads(Path(parser.parse_args().config).read_text())))
