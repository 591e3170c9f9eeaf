import torch


@torch.no_grad()
def cal_accuracy(model, dataloadr, att, test_id, device, att_all, bias=None):
    batches = [(model(x.to(device), seen_att=att, att_all=att_all), y) for x, y in dataloadr]
    scores, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    right = test_id[(scores if bias is None else scores - bias).argmax(1).cpu()] == labels
    return float(torch.stack([right[labels == c].double().mean() for c in labels.unique()]).mean())


def eval_zs_gzsl(tu_loader, ts_loader, res, model, test_gamma, device):
    att, seen = torch.cat([res["att_seen"], res["att_unseen"]]).to(device), len(res["att_seen"])
    bias = test_gamma * (torch.arange(len(att), device=device) < seen)[None]
    zsl = cal_accuracy(model.eval(), tu_loader, att[seen:], res["test_id"], device, att)
    u, s = (cal_accuracy(model, rows, att, res["train_test_id"], device, att, bias) for rows in (tu_loader, ts_loader))
    model.train()
    print(f"unseen={u:.4f}, seen={s:.4f}, h={2 * u * s / (u + s + 1e-12):.4f}")
    return s, u, None, zsl
