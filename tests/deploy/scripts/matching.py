"""Which modules and calls take the kernels of test_matching.py. Run it under `kernelopt emulate`."""

import copy
import pickle
import warnings

import torch
from torch import nn
from torch.nn import functional

import kernelopt

WIDTH = 32
torch.set_grad_enabled(False)


class Norm(nn.Module):
    def __init__(self, eps=1e-5):
        super().__init__()
        self.gain, self.epsilon = nn.Parameter(torch.rand(WIDTH)), eps

    def forward(self, hidden, scale=None):
        normed = self.gain * (torch.rsqrt(self.epsilon + hidden.square().mean(-1, True)) * hidden)
        return normed if scale is None else normed * scale


def variant(change):
    """A norm, and then `change` of its results, its input and itself."""
    return type("Variant", (Norm,), {"forward": lambda self, x: change(Norm.forward(self, x), x, self)})()


def served(module, *calls):
    """For each call, True if it took a kernel, or else why not. Its results are always the original's."""
    original, outcomes = copy.deepcopy(module), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kernelopt.apply(module, allow_estimated=True)
        for call in calls:
            run = call if callable(call) else lambda model, shape=call: model(torch.randn(shape))
            before = kernelopt.report(module)
            torch.manual_seed(0)
            got = run(module)
            torch.manual_seed(0)
            torch.testing.assert_close(got, run(original), rtol=1e-4, atol=1e-5)
            if not before:
                return None
            old, new = before[0], kernelopt.report(module)[0]
            reasons = [why for why, count in new["reasons"].items() if count > old["reasons"].get(why, 0)]
            outcomes.append(new["kernel_calls"] > old["kernel_calls"] or reasons[0])
    return outcomes


def expect(outcomes, *wanted):
    pairs = zip(outcomes, wanted, strict=True)
    assert all(got is True if want is True else got is not True and want in got for got, want in pairs), (
        outcomes
    )


x = torch.randn(6, WIDTH)
ANY = [(1, WIDTH), (77, WIDTH), (1, 1, WIDTH), (2, 5, WIDTH), (2, 3, 4, WIDTH)]

# Any count, any leading dimensions and any epsilon, however the arithmetic is ordered.
expect(served(Norm(0.5), *ANY, lambda model: model(x.T.contiguous().T)), *[True] * 6)
expect(
    served(Norm(), lambda model: model(hidden=x, scale=None), lambda model: model(x, 2.0)), True, "arguments"
)
expect(
    served(Norm(), (WIDTH,), (0, WIDTH), lambda model: model(x.double())),
    "float32[s0, 32]",
    "empty",
    "float32",
)
assert served(Norm(-0.0), ANY[0]) is None
assert served(variant(lambda out, x, _: out + 1e-7), ANY[0]) is None

# The module's own code may decide by a size, also by one of 1, for which torch keeps no guard.
expect(
    served(variant(lambda out, x, _: -out if x.shape[0] == 1 else out), (1, WIDTH), (2, WIDTH)),
    "own code",
    True,
)
expect(
    served(variant(lambda out, x, _: -out if x.shape[0] > 99 else out), (100, WIDTH), (99, WIDTH)),
    "own code",
    True,
)
expect(served(variant(lambda out, x, _: out[:50]), (50, WIDTH)) or ["not swapped"], "not swapped")
expect(
    served(variant(lambda out, x, _: -out if x.dim() == 3 else out), ANY[1], ANY[3], ANY[4]),
    True,
    "needs",
    True,
)
expect(served(variant(lambda out, x, _: -out if x.shape[-2] == 1 else out), (5, 1, WIDTH)), "needs")
assert served(variant(lambda out, x, _: out.squeeze()), ANY[0]) is None
assert served(variant(lambda out, x, _: out if x.sum() > 0 else -out), ANY[0]) is None
assert served(variant(lambda out, x, self: setattr(self, "last", x) or out), ANY[0]) is None


# Changes after apply.
def setting(name, value):
    return lambda model: setattr(model, name, value) or model(x)


expect(served(Norm(), ANY[0], setting("epsilon", 3.0), setting("epsilon", 0.0)), True, True, "as it is now")
dropping = variant(lambda out, x, self: functional.dropout(out, 0.5, self.training))
expect(served(dropping, ANY[1], lambda model: model.eval()(x)), "as it is now", True)
expect(served(Norm(), lambda model: model.half()(x.half()), lambda model: model.float()(x)), "float32", True)
expect(
    served(
        Norm(), torch.enable_grad()(lambda model: model(x)), torch.autocast("cpu")(lambda model: model(x))
    ),
    "gradients",
    True,
)


# Calls that repeat are known by their signature, which has to show each of those changes.
def twice(change, x=x):
    return lambda model: (model(x), model(x), change(model), model(x))[-1]


for change in (
    lambda model: setattr(model[0], "epsilon", 2.0),
    lambda model: setattr(model[0], "gain", nn.Parameter(torch.ones(1))),
    lambda model: setattr(model[0].gain, "data", torch.ones(2 * WIDTH)[::2].cumsum(0).double()),
    lambda model: model[0].register_forward_hook(lambda module, given, out: -out),
    lambda model: setattr(model[0], "forward", torch.neg),
    lambda model: model.__setitem__(0, nn.Tanh()),
    lambda model: model.append(nn.Tanh()),
):
    assert served(nn.Sequential(Norm()), twice(change)) == [True]


class Listed(Norm):
    def __init__(self):
        super().__init__()
        self.signs, self.options = [1], {"sign": 1}

    def forward(self, x):
        return super().forward(x) if self.signs[0] * self.options["sign"] > 0 else x


for change in (lambda model: model.signs.insert(0, -1), lambda model: model.options.update(sign=-1)):
    assert served(Listed(), twice(change)) == [True]


# Weights that are tied on one side alone, and a buffer that is not saved.
class Shifted(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.a = nn.Parameter(torch.rand(8))
        self.b = self.a if tied else nn.Parameter(torch.rand(8))
        self.register_buffer("ramp", torch.arange(8.0), persistent=False)

    def forward(self, x):
        return (x * self.a + self.b + self.ramp).sin()


expect(served(nn.Sequential(Shifted(False), Shifted(True)), (3, 8)), True)
for change in (
    lambda model: setattr(model, "b", nn.Parameter(torch.ones(8))),
    lambda model: model.ramp.neg_(),
):
    assert served(Shifted(True), twice(change, x[:, :8])) == [True]


# A function that forward() calls is swapped in this model alone.
def gated(both):
    half = both.shape[-1] // 2
    return both[..., half:] * functional.silu(both[..., :half])


class Block(nn.Module):
    @torch.no_grad()
    def forward(self, x):
        return gated(x * 2) + 1


blocks, other = nn.Sequential(Block(), Block()), Block()
expect(served(blocks, (3, 64), (2, 5, 16)), True, True)
other(x), pickle.loads(pickle.dumps(blocks))(x), copy.deepcopy(blocks)(x)
rows = [(row["module"], row["function"], row["kernel_calls"]) for row in kernelopt.report(blocks)]
assert rows == [("0", "gated", 2), ("1", "gated", 2)], rows

# Equal layers say it once, and compile whole.
model = nn.Sequential(Norm(), Norm(), nn.Linear(WIDTH, 2 * WIDTH), Block())
original = copy.deepcopy(model)
kernelopt.apply(model, allow_estimated=True).eval()
with warnings.catch_warnings(record=True) as caught, torch.enable_grad():
    warnings.simplefilter("always")
    model(x), model(x)
assert ["gradients are needed" in str(each.message) for each in caught] == [True], caught
graphs = []
compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
for shape in ANY:
    given = torch.randn(shape)
    torch.testing.assert_close(compiled(given), original(given), rtol=1e-4, atol=1e-5)
assert {code.count("torch.ops.kernelopt.") for code in graphs} == {3}, graphs
assert {row["compiled"] for row in kernelopt.report(model)} == {"the kernel"}
