import torch


@torch.no_grad()
def _accuracy(loader, model, device):
    batches = [(model(x.to(device))["embed"].argmax(1).cpu(), y) for x, y in loader]
    predicted, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    return float(torch.stack([(predicted[labels == c] == c).double().mean() for c in labels.unique()]).mean())


def val_gzsl(test_seen_loader, model, device):
    return _accuracy(test_seen_loader, model, device)


def val_zs_gzsl(test_unseen_loader, model, device):
    return _accuracy(test_unseen_loader, model, device), 0.0


def eval_zs_gzsl(config, dataloader, model):
    s = val_gzsl(dataloader.test_seen_loader, model.eval(), config.device)
    u, _ = val_zs_gzsl(dataloader.test_unseen_loader, model, config.device)
    return s, u, 2 * s * u / (s + u + 1e-12)
