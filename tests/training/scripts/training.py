"""A small transformer trains with kernels for its norms, its gate and its loss, taken in every way."""

import copy
import importlib
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import kernelopt

WIDTH, CLASSES, STEPS = 64, 40, int(sys.argv[1])
TRUST = {"target": "910b", "allow_estimated": True}


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scale


class DetachedNorm(Norm):
    """The same results, and other gradients."""

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6).detach() * self.scale


class Gate(nn.Module):
    def forward(self, gate, up):
        return F.silu(gate) * up


class Loss(nn.Module):
    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels)


class Block(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.first, self.second, self.gate = norm(), norm(), Gate()
        self.qkv, self.up, self.down = (nn.Linear(WIDTH, times * WIDTH) for times in (3, 2, 1))

    def forward(self, x):
        heads = self.qkv(self.first(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.down(self.gate(*self.up(self.second(x)).chunk(2, -1)))


class Transformer(nn.Module):
    def __init__(self, norm=Norm, checkpoints=False):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.block, self.norm = nn.Embedding(CLASSES, WIDTH), Block(norm), norm()
        self.head, self.loss, self.checkpoints = nn.Linear(WIDTH, CLASSES), Loss(), checkpoints

    def forward(self, tokens):
        x = self.embedding(tokens[:, :-1])
        x = checkpoint(self.block, x, use_reentrant=False) if self.checkpoints else self.block(x)
        return self.loss(self.head(self.norm(x)).flatten(0, 1).float(), tokens[:, 1:].flatten())


def batch(seed):
    """Each row counts up in steps of its own."""
    start, step = torch.randint(1, 4, (2, 4, 1), generator=torch.Generator().manual_seed(seed))
    return (start * 7 + step * torch.arange(9 + seed % 3)) % CLASSES


def gradients(model, call=None, seed=0):
    return torch.autograd.grad((model if call is None else call)(batch(seed)), list(model.parameters()))


def same(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance)


def kernel_calls(model):
    return sum(row["kernel_calls"] for row in kernelopt.report(model))


def losses(model):
    optimiser, curve = torch.optim.AdamW(model.parameters(), 3e-3, fused=True), []
    for step in range(STEPS):
        optimiser.zero_grad()
        (loss := model(batch(step))).backward()
        optimiser.step()
        curve.append(loss.item())
    return torch.tensor(curve)


swapped = kernelopt.apply(Transformer(), **TRUST)
ours, theirs = losses(swapped), losses(Transformer())
print(f"loss {theirs[0]:.4f} to {theirs[-1]:.4f}; the curves are within {(ours - theirs).abs().max():.1e}")
assert kernel_calls(swapped) == 5 * STEPS, kernelopt.report(swapped)
assert theirs[-1] < theirs[0] / 2
same(ours, theirs, 1e-3)

wanted = gradients(Transformer())
model = kernelopt.apply(Transformer(checkpoints=True), **TRUST)
same(gradients(model), wanted)
assert kernel_calls(model) == 5 + 3

with torch.autocast("cpu", torch.bfloat16):
    model = kernelopt.apply(Transformer(), **TRUST)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        same(gradients(model), gradients(Transformer()), 1e-2)
# The gate's operands are then bfloat16, which its kernel does not take.
assert kernel_calls(model) == 4, kernelopt.report(model)

with pytest.warns(UserWarning, match="may have others than the operator"):
    model = kernelopt.apply(Transformer(DetachedNorm), **TRUST)
    same(gradients(model), gradients(Transformer(DetachedNorm)))

norm, x = kernelopt.load("norm.py", **TRUST), torch.randn(2, 3, WIDTH, requires_grad=True)
with pytest.raises(RuntimeError, match="no second derivative"):
    torch.autograd.grad(norm(x).sum(), x, create_graph=True)

graphs = []


def noting(graph, inputs):
    graphs.append("".join(part.code for part in graph.modules()))
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


for checkpoints in (False, True):
    torch.compiler.reset()
    model = kernelopt.apply(Transformer(checkpoints=checkpoints), **TRUST)
    compiled = torch.compile(model, backend=noting, fullgraph=True)
    for seed in range(3):
        same(gradients(model, compiled, seed), gradients(Transformer(), seed=seed))
    assert graphs[-1].count("torch.ops.kernelopt.") == 10, graphs[-1]

sys.path.insert(0, "package")
package = importlib.import_module("trained")
model = package.apply(Transformer())
same(gradients(model), wanted)
assert sum(row["kernel_calls"] for row in package.report(model)) == 5

for rest, checkpoints in [("eager", False), ("eager", True), ("aot_eager", True)]:
    torch.compiler.reset()
    package.backend.inserted.clear()
    model = Transformer(checkpoints=checkpoints)
    same(gradients(model, torch.compile(model, backend=package.backend, options={"rest": rest})), wanted)
    assert sum(row["places"] for row in package.backend.report()) == 5, package.backend.report()

torch.compiler.reset()
model = Transformer(DetachedNorm)
compiled = torch.compile(model, backend="kernelopt", options={"target": "910b"})
same(gradients(model, compiled), gradients(copy.deepcopy(model)))
