"""A user's program. It runs kernels for real: on a device, or in Triton's interpreter."""

import copy
import pickle
import sys
import warnings

import torch
from torch import nn

import kernelopt

target, device = sys.argv[1:]
trust = {"allow_estimated": device == "cpu"}
torch.set_default_device(device)


class Norm(nn.Module):
    """The operator, under other names."""

    def __init__(self, eps=1e-6):
        super().__init__()
        self.gain, self.eps = nn.Parameter(torch.rand(256)), eps

    def forward(self, hidden):
        return hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + self.eps) * self.gain


def calls(module):
    return getattr(module.forward, "kernel_calls", None)


def same(one, other, x):
    with torch.no_grad():
        torch.testing.assert_close(one(x), other(x), rtol=1e-4, atol=1e-5)


x = torch.randn(24, 256)
if device == "cpu":
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        loaded, alone = kernelopt.load("norm.py", target), kernelopt.apply(Norm(), target)
        loaded(x)
    assert (calls(loaded), calls(alone)) == (0, None)
    assert ["has not run on a device" in str(each.message) for each in caught] == [True, True]

loaded, plain = kernelopt.load("norm", target, **trust).to(device).eval(), Norm()
loaded.load_state_dict({"weight": plain.gain})
same(loaded, plain, x)
assert calls(loaded) == 1

model = nn.Sequential(Norm(), nn.Linear(256, 256), nn.Sequential(Norm(), Norm(eps=0.5)))
original, keys = copy.deepcopy(model), list(model.state_dict())
assert kernelopt.apply(model, target, **trust) is model
first, (second, other_eps) = model[0], model[2]
same(model, original, x)
assert (calls(first), calls(second), calls(other_eps), list(model.state_dict())) == (1, 1, None, keys)

# The weights are shared, whether they are changed or replaced.
for each in (model, original):
    each[0].gain.data.mul_(3)
    each[2][0].gain = nn.Parameter(torch.linspace(1, 2, 256))
same(model, original, x)
with torch.inference_mode():
    first(hidden=x)
assert calls(first) == 3

same(model, original, x[:7])
same(model.double(), original.double(), x.double())
model.float()(x).sum().backward()
assert (calls(first), first.forward.fallbacks, first.gain.grad is not None) == (4, 2, True)

twin, saved = copy.deepcopy(model), pickle.dumps(model)
same(twin, pickle.loads(saved), x)
assert (calls(twin[0]), calls(first), b"kernelopt" in saved) == (1, 4, False)
