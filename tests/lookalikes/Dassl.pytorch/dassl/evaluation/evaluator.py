class Classification:
    def __init__(self, cfg):
        self.reset()

    def reset(self):
        self._y_pred = []
        self.right = 0

    def process(self, mo, gt):
        self._y_pred += mo.argmax(1).tolist()
        self.right += int((mo.argmax(1) == gt).sum())

    def evaluate(self):
        return {"accuracy": 100 * self.right / len(self._y_pred)}
