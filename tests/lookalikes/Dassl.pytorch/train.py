"""`train.py CLASSES save|load|train|test`: a prompt learner on six classes of unequal size."""

import sys
from types import SimpleNamespace

import torch
from dassl.engine.trainer import SimpleTrainer
from dassl.utils import load_checkpoint
from yacs.config import CfgNode

classes, action = sys.argv[1:]
kept = {"base": [0, 1, 2], "new": [3, 4, 5]}.get(classes, list(range(6)))
torch.manual_seed(0)
names = torch.randn(6, 8)


class Images(torch.utils.data.Dataset):
    def __init__(self):
        labels = torch.arange(6).repeat_interleave(20 + 5 * torch.arange(6))
        pairs = zip(names[labels] + 2 * torch.randn(len(labels), 8), labels.tolist(), strict=True)
        self.data_source = [SimpleNamespace(img=x, label=kept.index(y)) for x, y in pairs if y in kept]

    def __len__(self):
        return len(self.data_source)

    def __getitem__(self, index):
        return vars(self.data_source[index])


class Prompts(SimpleTrainer):
    def build_data_loader(self):
        self.test_loader = torch.utils.data.DataLoader(Images(), 50)
        self.dm = SimpleNamespace(dataset=SimpleNamespace(train_x=Images().data_source, test=None))
        self.num_classes = len(kept)
        self.lab2cname = {label: f"pet {name}" for label, name in enumerate(kept)}

    def build_model(self):
        self.model = lambda x: x @ names[kept].T
        self._models["prompt_learner"] = torch.nn.Module()
        self._models["prompt_learner"].register_buffer("token_suffix", names[kept])


dataset = {"NAME": "Pets"} | ({} if classes == "unsplit" else {"SUBSAMPLE_CLASSES": classes})
cfg = {"DATASET": dataset, "TRAINER": {"NAME": "Prompts"}, "MODEL": {"BACKBONE": {"NAME": "RN50"}}, "SEED": 1}
trainer = Prompts(CfgNode(cfg))
if action == "save":
    torch.save({"state_dict": trainer._models["prompt_learner"].state_dict()}, "model.pth")  # noqa: SLF001
elif action == "load":
    load_checkpoint("model.pth")
elif action == "train":
    trainer.train()
print(f"* accuracy: {trainer.test():.1f}%")
