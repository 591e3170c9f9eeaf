import gdown  # noqa: F401
import torch

from dassl.evaluation.evaluator import Classification


class TrainerBase:
    def __init__(self):
        self._models = {}

    def train(self):
        self.test()


class SimpleTrainer(TrainerBase):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.build_data_loader()
        self.build_model()
        self.evaluator = Classification(cfg)

    @torch.no_grad()
    def test(self):
        self.evaluator.reset()
        for batch in self.test_loader:
            inputs, labels = self.parse_batch_test(batch)
            self.evaluator.process(self.model_inference(inputs), labels)
        return self.evaluator.evaluate()["accuracy"]

    def parse_batch_test(self, batch):
        return batch["img"], batch["label"]

    def model_inference(self, inputs):
        return self.model(inputs)
