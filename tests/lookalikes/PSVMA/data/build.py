import numpy as np
import torch
from PIL import Image
from scipy import io
from torch.utils.data import DataLoader, TensorDataset


class ImgDatasetParam:
    DATASETS = {"imgroot": "/nowhere", "dataroot": "/nowhere"}  # noqa: RUF012

    @staticmethod
    def get(dataset):
        return ImgDatasetParam.DATASETS | {"dataset": dataset}


def build_dataloader(cfg):
    folder = "{dataroot}/{dataset}".format(**ImgDatasetParam.get(cfg.DATASETS.NAME))
    mat = io.loadmat(f"{folder}/res101.mat") | io.loadmat(f"{folder}/att_splits.mat")
    pictures = np.array([Image.open(file[0]).convert("RGB") for file in mat["image_files"].ravel()])
    pictures, labels = torch.tensor(pictures).permute(0, 3, 1, 2) / 255, torch.tensor(mat["labels"].ravel() - 1)
    rows = [mat[f"{name}_loc"].ravel() - 1 for name in ("trainval", "test_unseen", "test_seen")]
    seen, unseen = labels[rows[0]].unique(), labels[rows[1]].unique()
    labels, att, ids = (
        torch.cat([seen, unseen]).argsort()[labels],
        torch.tensor(mat["att"].T).float(),
        torch.arange(len(seen) + len(unseen)),
    )
    res = {"att_seen": att[seen], "att_unseen": att[unseen], "train_label": labels[rows[0]]}
    res |= {"test_id": ids[len(seen) :], "train_test_id": ids}
    return *(DataLoader(TensorDataset(pictures[part], labels[part]), 8, shuffle=True) for part in rows), res
