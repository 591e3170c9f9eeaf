import torch
import wandb
from dataset import CUBDataLoader
from helper_func import eval_zs_gzsl
from model import TransZero

wandb.init(project="stand-in", config="wandb_config/cub_gzsl.yaml")
config = wandb.config
torch.manual_seed(config.random_seed)
data = CUBDataLoader(".", config.device, is_balance=config.balance)
model = TransZero(config, data.att, None, data.seenclasses, data.unseenclasses).to(config.device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(config.epochs):
    x, y = data.next_batch(16)
    losses = model.train().compute_loss(model(x) | {"batch_label": y})
    optimizer.zero_grad()
    losses["loss_CE"].backward()
    optimizer.step()
    s, u, h, _ = eval_zs_gzsl(data, model, config.device)
    print(f"loss_CE={losses['loss_CE']:.4f} loss_cal={losses['loss_cal']:.4f} unseen={u:.4f}, seen={s:.4f}, h={h:.4f}")
    wandb.log({"H": h})
