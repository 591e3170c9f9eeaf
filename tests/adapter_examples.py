"""An example for each adapter's contract. The same code builds it from the stand-in and from the real repo."""

import inspect
from types import SimpleNamespace
from unittest import mock

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from pc_plugins.testing import Example

SEEN, UNSEEN = torch.tensor([0, 2, 3, 5]), torch.tensor([1, 4])


def rows(count, *shape):
    labels = torch.arange(count) % 6
    of_seen, features = torch.isin(labels, SEEN), torch.randn(count, *shape)
    return features, labels, (features[of_seen], labels[of_seen]), (features[~of_seen], labels[~of_seen])


def generative(module, build):
    features, labels, seen, unseen = rows(240, 8)
    data = SimpleNamespace(seenclasses=SEEN, unseenclasses=UNSEEN, test_seen_feature=seen[0], test_seen_label=seen[1])
    data.test_unseen_feature, data.test_unseen_label = unseen
    is_real = "_cuda" in inspect.signature(module.CLASSIFIER).parameters
    cls = build(features, labels, data) if is_real else module.CLASSIFIER(features, labels, data, 6)

    def evaluate():
        return cls.val_gzsl(*unseen, UNSEEN), cls.val_gzsl(*seen, SEEN)

    return Example(
        cls, evaluate, cls.model.fc(features), labels, SEEN, lambda: nn.NLLLoss()(cls.model(seen[0]), seen[1])
    )


def ce_gzsl():
    import classifier_embed_contras as module

    return generative(module, lambda x, y, data: module.CLASSIFIER(x, y, lambda h: (h, None), 8, data, 6, False))


def tf_vaegan():
    from classifiers import classifier_images as module

    return generative(module, lambda x, y, data: module.CLASSIFIER(x, y, data, 6, False))


def cada_vae():
    import final_classifier as module
    from vaemodel import LINEAR_LOGSOFTMAX

    def build(x, y, d):
        tests = d.test_seen_feature, d.test_seen_label, d.test_unseen_feature, d.test_unseen_label
        return module.CLASSIFIER(LINEAR_LOGSOFTMAX(8, 6), x, y, *tests, SEEN, UNSEEN, 6, "cpu")

    return generative(SimpleNamespace(CLASSIFIER=lambda _cuda: None), build)


def transzero():
    from helper_func import eval_zs_gzsl
    from model import TransZero

    layers = {"ec_layer": 1, "dc_layer": 1, "common_dim": 16, "dim_feedforward": 16, "dropout": 0.1, "heads": 1}
    config = SimpleNamespace(dim_f=2048, dim_v=300, num_class=6, normalize_V=False, lambda_=0.1, lambda_reg=0.1)
    vars(config).update({f"tf_{key}": value for key, value in layers.items()}, tf_SAtt=True, tf_aux_embed=True)
    model = TransZero(config, torch.randn(6, 4), torch.randn(4, 300), SEEN, UNSEEN).eval()
    features, labels, *parts = rows(24, 2048, 1, 1)
    seen, unseen = ({"resnet_features": x.expand(-1, -1, 14, 14), "labels": y} for x, y in parts)
    loader = SimpleNamespace(data={"test_seen": seen, "test_unseen": unseen}, seenclasses=SEEN, unseenclasses=UNSEEN)

    def loss():
        batch = model.train()(seen["resnet_features"][:4]) | {"batch_label": seen["labels"][:4]}
        return model.compute_loss(batch)["loss_CE"]

    logits = model(features.expand(-1, -1, 14, 14))["S_pp"] - model.vec_bias
    return Example(model, lambda: eval_zs_gzsl(loader, model, "cpu")[1::-1], logits, labels, SEEN, loss)


def transzero_test():
    import utils
    from model import TransZero

    layers = {"ec_layer": 1, "dc_layer": 1, "common_dim": 16, "dim_feedforward": 16, "dropout": 0.1, "heads": 1}
    config = SimpleNamespace(dim_f=2048, dim_v=300, num_class=6, num_attribute=4, normalize_V=False, tf_SAtt=True)
    vars(config).update({f"tf_{key}": value for key, value in layers.items()})
    vars(config).update(batch_size=5, device="cpu", zsl_task="GZSL")
    backbone = nn.Sequential(nn.Upsample(14), nn.Identity(), nn.Identity())
    with mock.patch("torchvision.models.resnet101", return_value=backbone):
        model = TransZero(config).eval()
    for parameter in model.att, model.V, model.W_1:
        nn.init.normal_(parameter)
    model.mask_bias.data = torch.ones(1, 6).index_fill(1, SEEN, -1)
    features, labels, *_ = rows(24, 2048, 1, 1)
    images = TensorDataset(features, labels)
    images.labels = labels
    seen, unseen = (DataLoader(Subset(images, torch.isin(labels, x).nonzero()[:, 0]), 5) for x in (SEEN, UNSEEN))
    loader = SimpleNamespace(test_seen_loader=seen, test_unseen_loader=unseen, seenclasses=SEEN, unseenclasses=UNSEEN)
    logits = model(features)["embed"] - model.vec_bias
    return Example(model, lambda: utils.eval_zs_gzsl(config, loader, model)[1::-1], logits, labels, SEEN)


class Patches(nn.Module):
    def forward(self, images):
        return images.flatten(1)[:, None, :768].expand(-1, 196, -1)


def psvma():
    from models.engine import inferencer
    from models.modeling.PSVMAModel.PSVMANet import PSVMANet

    vit = nn.ModuleList([Patches(), nn.Identity(), nn.Sequential(nn.Identity(), nn.Identity())])
    vit.cls_token, vit.pos_embed = torch.zeros(1, 1, 768), torch.zeros(1, 197, 768)
    model = PSVMANet(vit, 768, 4, 6, 2, 2, torch.randn(4, 300).numpy(), device="cpu").eval()
    features, labels, *parts = rows(12, 3, 16, 16)
    att, order = torch.randn(6, 4), torch.cat([SEEN, UNSEEN])
    seen, unseen = (DataLoader(TensorDataset(x, order.argsort()[y]), 5) for x, y in parts)

    def evaluate():
        ids, ordered = torch.arange(6), att[order]
        inferencer.cal_accuracy(model.eval(), unseen, ordered[4:], ids[4:], "cpu", ordered)  # as ZSL
        return [
            inferencer.cal_accuracy(model, x, ordered, ids, "cpu", ordered, 1.5 * (ids < 4)) for x in (unseen, seen)
        ]

    def loss():
        x, y = seen.dataset[:2]
        return model.train()(x, att=att[order][y], label=y, seen_att=att[SEEN], att_all=att[order])["Cls_loss"]

    logits = model(features, seen_att=att, att_all=att)
    return Example(model, evaluate, logits, labels, SEEN, loss)


def dassl():
    from dassl.engine.trainer import SimpleTrainer
    from yacs.config import CfgNode

    features, labels, *_ = rows(240, 8)

    class Trainer(SimpleTrainer):
        def build_data_loader(self):
            self.test_loader = DataLoader([{"img": x, "label": y} for x, y in zip(features, labels, strict=True)], 50)
            self.num_classes, self.lab2cname = 6, None

        def build_model(self):
            self.model = self._models["model"] = nn.Linear(8, 6)

    test = {"EVALUATOR": "Classification", "SPLIT": "test", "PER_CLASS_RESULT": False, "COMPUTE_CMAT": False}
    cfg = {"DATASET": {"SUBSAMPLE_CLASSES": "all"}, "TEST": test, "OPTIM": {"MAX_EPOCH": 1}, "OUTPUT_DIR": ""}
    trainer = Trainer(CfgNode(cfg | {"USE_CUDA": False, "VERBOSE": False}))

    def evaluate():
        trainer.test()
        hits = torch.tensor(trainer.evaluator._y_pred) == labels  # noqa: SLF001
        return hits[labels >= 3].float().mean(), hits[labels < 3].float().mean()

    return Example(trainer, evaluate, trainer.model(features), labels, [0, 1, 2])
