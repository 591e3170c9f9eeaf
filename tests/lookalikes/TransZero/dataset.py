import h5py
import torch


class CUBDataLoader:
    def __init__(self, data_path, device, is_balance=True):
        self.datadir, self.dataset, self.device, self.is_balance = f"{data_path}/data/CUB/", "CUB", device, is_balance
        self.read_matdataset()

    def read_matdataset(self):
        with h5py.File(f"{self.datadir}feature_map_ResNet_101_{self.dataset}.hdf5") as file:
            arrays = {key: torch.tensor(file[key][()]) for key in file if key != "class_names"}
        self.att, self.data = arrays["att"].float(), {}
        for name, key in ("train_seen", "trainval"), ("test_seen", "test_seen"), ("test_unseen", "test_unseen"):
            rows = arrays[f"{key}_loc"]
            self.data[name] = {"resnet_features": arrays["feature_map"][rows], "labels": arrays["labels"][rows]}
        self.seenclasses, self.unseenclasses = (self.data[x]["labels"].unique() for x in ("train_seen", "test_unseen"))

    def next_batch(self, batch_size):
        rows = torch.randperm(len(self.data["train_seen"]["labels"]))[:batch_size]
        return [x[rows].to(self.device) for x in self.data["train_seen"].values()]
