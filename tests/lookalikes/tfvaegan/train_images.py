import os

import classifiers.classifier_images as classifier
import datasets.image_util as util
import torch

opt = util.arguments()
torch.manual_seed(opt.manualSeed)
data = util.DATA_LOADER(opt)
cost = torch.ones(3, requires_grad=True).cuda().mean()
cost.backward(torch.FloatTensor([1]).cuda())
print(f"cost={cost.data[0]:.1f} gpus={os.environ.get('CUDA_VISIBLE_DEVICES')} note={os.environ.get('NOTE')}")
for _ in range(opt.nepoch):
    x, y = data.generate(5)
    x, y = torch.cat([data.train_feature, x]), torch.cat([data.train_label, y])
    print("unseen={:.4f}, seen={:.4f}, h={:.4f}".format(*classifier.CLASSIFIER(x, y, data, opt.nclass_all).best))
