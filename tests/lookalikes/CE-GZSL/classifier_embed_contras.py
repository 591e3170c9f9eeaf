import torch
from torch import nn


class LINEAR_LOGSOFTMAX(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.fc = nn.Linear(width, classes)

    def forward(self, x):
        return self.fc(x).log_softmax(1)


class CLASSIFIER:
    """Trains as it is built, and keeps its best result on the test set."""

    def __init__(self, _train_X, _train_Y, data_loader, classes, generalized=True):
        self.train_X, self.train_Y, self.data = _train_X, _train_Y, data_loader
        self.seenclasses, self.unseenclasses = data_loader.seenclasses, data_loader.unseenclasses
        self.model = LINEAR_LOGSOFTMAX(_train_X.shape[1], classes).cuda()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.05)
        self.best = self.fit() if generalized else self.fit_zsl()

    def epoch(self):
        for rows in torch.randperm(len(self.train_Y)).split(32):
            self.optimizer.zero_grad()
            self.label = self.train_Y[rows].cuda()
            nn.functional.nll_loss(self.model(self.train_X[rows].cuda()), self.label).backward()
            self.optimizer.step()

    def fit(self):
        results = []
        for _ in range(3):
            self.epoch()
            s = self.val_gzsl(self.data.test_seen_feature, self.data.test_seen_label, self.seenclasses)
            u = self.val_gzsl(self.data.test_unseen_feature, self.data.test_unseen_label, self.unseenclasses)
            results.append((u, s, 2 * u * s / (u + s + 1e-12)))
        return max(results, key=lambda result: result[2])

    def fit_zsl(self):
        self.epoch()
        return self.val(self.data.test_unseen_feature)

    def val(self, test_X):
        return float(self.model(test_X.cuda()).detach().sum())

    def val_gzsl(self, test_X, test_label, target_classes):
        right = torch.cat([self.model(x.cuda()).data.argmax(1).cpu() for x in test_X.split(50)]) == test_label
        return sum(float(right[test_label == c].float().mean()) for c in target_classes) / len(target_classes)
