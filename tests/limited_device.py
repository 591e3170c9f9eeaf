"""A stand-in for a GPU like Apple's: it has no float64 and no sparse tensors, and its tensors mix with no others.

Its tensors claim the device `meta`, and compute on the CPU.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten
MAY_MIX = {aten.index, aten.index_put_, aten.copy_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # noqa: SLF001

    @staticmethod
    def __new__(cls, real):
        assert real.dtype != torch.float64, "float64 on the device"
        assert real.layout == torch.strided, "a sparse tensor on the device"
        made = cls._make_wrapper_subclass(cls, real.shape, real.stride(), dtype=real.dtype, device=DEVICE)
        made.real_values = real
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func.overloadpacket not in MAY_MIX:
            on_cpu = [x for x in tree_leaves((args, kwargs)) if type(x) is torch.Tensor and x.ndim]
            assert not on_cpu, f"{func} mixes devices"
        elif func.overloadpacket is not aten.copy_:
            assert isinstance(args[0], cls), "a tensor on the CPU is indexed by one on the device"
        leaves_the_device = kwargs.get("device") == torch.device("cpu")
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        real_args, real_kwargs = tree_map(lambda x: x.real_values if isinstance(x, cls) else x, (args, kwargs))
        result = func(*real_args, **real_kwargs)
        if func.overloadpacket.__name__.endswith("_"):
            return args[0]
        return tree_map(lambda x: cls(x) if isinstance(x, torch.Tensor) and not leaves_the_device else x, result)

    def tolist(self):
        return self.real_values.tolist()


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == DEVICE and OnDevice not in types:
            return OnDevice(func(*args, **kwargs | {"device": torch.device("cpu")}))
        return func(*args, **kwargs)


class Constructors(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return func(*args, **kwargs)
