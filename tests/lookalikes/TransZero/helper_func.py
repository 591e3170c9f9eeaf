import torch


@torch.no_grad()
def _accuracy(rows, labels, classes, package):
    predicted = []
    for start in range(0, rows.size()[0], package["batch_size"]):
        batch = rows[start : start + package["batch_size"]]
        scores = package["model"](batch.to(package["device"]))["S_pp"]
        predicted.append(scores.argmax(1))
        scores.zero_()  # evaluators write into the scores
    right = torch.cat(predicted).cpu() == labels.cpu()
    return sum(float(right[labels.cpu() == c].float().mean()) for c in classes.cpu()) / len(classes)


def val_gzsl(test_X, test_label, target_classes, in_package):
    return _accuracy(test_X, test_label, target_classes, in_package)


def val_zs_gzsl(test_X, test_label, unseen_classes, in_package):
    return _accuracy(test_X, test_label, unseen_classes, in_package), 0.0


def eval_zs_gzsl(dataloader, model, device, batch_size=50):
    package = {"model": model.eval(), "device": device, "batch_size": batch_size}
    s = val_gzsl(*dataloader.data["test_seen"].values(), dataloader.seenclasses, package)
    u, zsl = val_zs_gzsl(*dataloader.data["test_unseen"].values(), dataloader.unseenclasses, package)
    return s, u, 2 * s * u / (s + u + 1e-12), zsl
