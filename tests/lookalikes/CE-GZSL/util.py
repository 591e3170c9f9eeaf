import numpy as np
import scipy.io
import torch


class DATA_LOADER:
    def __init__(self, opt):
        self.read_matdataset(opt)

    def read_matdataset(self, opt):
        folder = f"{opt.dataroot}/{opt.dataset}"
        mat = scipy.io.loadmat(f"{folder}/{opt.image_embedding}.mat")
        mat |= scipy.io.loadmat(f"{folder}/{opt.class_embedding}_splits.mat")
        self.fields = set(mat)
        for name, key in ("train", "trainval"), ("test_seen", "test_seen"), ("test_unseen", "test_unseen"):
            rows = mat[f"{key}_loc"].ravel().astype(int) - 1
            setattr(self, f"{name}_feature", torch.tensor(mat["features"].T[rows]).float())
            setattr(self, f"{name}_label", torch.tensor(mat["labels"].ravel()[rows].astype(np.int64) - 1))
        self.attribute = torch.tensor(mat["att"].T).float()
        self.seenclasses, self.unseenclasses = self.train_label.unique(), self.test_unseen_label.unique()

    def generate(self, each):
        labels = self.unseenclasses.repeat(each)
        weights = torch.linalg.pinv(self.attribute[self.train_label]) @ self.train_feature
        return self.attribute[labels] @ weights + 0.1 * torch.randn(len(labels), weights.shape[1]), labels


def arguments():
    import argparse

    parser = argparse.ArgumentParser()
    for name, default in ("dataroot", "data"), ("dataset", "CUB"), ("image_embedding", "res101"):
        parser.add_argument(f"--{name}", default=default)
    parser.add_argument("--class_embedding", default="att")
    parser.add_argument("--nepoch", type=int, default=2)
    parser.add_argument("--nclass_all", type=int, default=200)
    for name in "attSize", "resSize", "manualSeed":
        parser.add_argument(f"--{name}", type=int, default=0)
    parser.add_argument("--gzsl", type=int, default=1)
    parser.add_argument("--then", default="pass", help="a statement to run after each epoch")
    return parser.parse_known_args()[0]
