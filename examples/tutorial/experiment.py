"""A small GZSL experiment on synthetic features, written as research scripts are, unaware of pc-plugins."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self, attributes, seen_classes):
        super().__init__()
        self.attributes, self.seen_classes = attributes, seen_classes
        self.embed = nn.Linear(32, attributes.shape[1])

    def forward(self, x):
        embedding = self.embed(x)
        return {"embedding": embedding, "log_probs": (embedding @ self.attributes.T).log_softmax(1)}


def validate(model, loader):
    hits, counts = torch.zeros(20), torch.zeros(20)
    for x, y in loader:
        hits += y[model.eval()(x)["log_probs"].argmax(1) == y].bincount(minlength=20)
        counts += y.bincount(minlength=20)
    return (hits / counts).nanmean().item()


def make_data():
    torch.manual_seed(0)
    attributes, seen, unseen = torch.randn(20, 8), torch.arange(15), torch.arange(15, 20)
    centres = attributes @ torch.randn(8, 32) / 3 + 0.5 * torch.randn(20, 32)
    splits = seen.repeat(60), seen.repeat(30), unseen.repeat(60)
    sets = [TensorDataset(centres[y] + 1.5 * torch.randn(len(y), 32), y) for y in splits]
    return attributes, seen, *(DataLoader(rows, batch_size=64, shuffle=True) for rows in sets)


if __name__ == "__main__":
    attributes, seen, train, test_seen, test_unseen = make_data()
    model = Net(attributes, seen)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(3):
        for x, y in train:
            optimizer.zero_grad()
            nn.functional.nll_loss(model.train()(x)["log_probs"], y).backward()
            optimizer.step()
        print(f"epoch {epoch}: seen {validate(model, test_seen):.4f}, unseen {validate(model, test_unseen):.4f}")
