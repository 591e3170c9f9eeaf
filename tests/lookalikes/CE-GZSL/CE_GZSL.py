import torch
import util
from classifier_embed_contras import CLASSIFIER

opt = util.arguments()
torch.manual_seed(opt.manualSeed)
data = util.DATA_LOADER(opt)
for epoch in range(opt.nepoch):  # noqa: B007 - `--then` may read it
    x, y = data.generate(5)
    if opt.gzsl:
        cls = CLASSIFIER(torch.cat([data.train_feature, x]), torch.cat([data.train_label, y]), data, opt.nclass_all)
        print("unseen={:.4f}, seen={:.4f}, h={:.4f}".format(*cls.best), flush=True)
    zsl = CLASSIFIER(x, torch.searchsorted(data.unseenclasses, y), data, len(data.unseenclasses), generalized=False)
    print("zsl", zsl.best)
    exec(opt.then)
