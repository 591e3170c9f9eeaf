"""A stand-in for DAZLE's evaluator, for equally frequent classes."""


def val_gzsl(test_X, test_label, target_classes, in_package):
    return float((in_package["model"](test_X)["S_pp"].argmax(1) == test_label).float().mean())


def val_zs_gzsl(test_X, test_label, unseen_classes, in_package):
    return val_gzsl(test_X, test_label, unseen_classes, in_package), None
