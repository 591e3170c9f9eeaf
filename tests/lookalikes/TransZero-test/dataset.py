import pickle

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset


class UNIDataloader:
    def __init__(self, config):
        self.config, self.info = config, pickle.load(config.pkl_path)
        self.seenclasses, self.unseenclasses = self.info["seenclasses"], self.info["unseenclasses"]
        pixels = torch.tensor(np.array([Image.open(file) for file in self.info["image_files"]]))
        images = TensorDataset(pixels.permute(0, 3, 1, 2) / 255, torch.tensor(self.info["labels"]))
        images.labels = self.info["labels"]
        self.train_set, *tests = (
            Subset(images, self.info[f"{x}_loc"]) for x in ("trainval", "test_seen", "test_unseen")
        )
        self.test_seen_loader, self.test_unseen_loader = (DataLoader(x, config.batch_size) for x in tests)
