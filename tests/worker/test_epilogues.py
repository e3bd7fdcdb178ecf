"""The library rounds a product to half precision, and a fused epilogue rounds nothing. That has to pass."""

import torch
import torch.nn.functional as F

from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.expected import expect


def epilogue(product, mean, variance, residual):
    return (F.batch_norm(product, mean, variance) + residual).relu()


def eager(model, given):
    x, weight, *rest = given["input"]
    return {"output": epilogue(F.conv2d(x, weight), *rest)}


def fused(x, weight, *rest, of_product=1.0):
    product = F.conv2d(x, weight).float() * of_product
    return {"output": epilogue(product, *(each.float() for each in rest)).bfloat16()}


def test_its_rounding_passes_and_a_product_that_is_slightly_off_does_not():
    for seed in range(6):
        torch.manual_seed(seed)
        shapes = (8, 16, 28, 28), (64, 16, 1, 1), (64,), (64,), (8, 64, 28, 28)
        inputs = [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes]
        inputs[2], inputs[3] = inputs[2] + 2, inputs[3].abs() + 0.5
        expected = expect(eager, torch.nn.Identity(), {"input": inputs}, "default", torch.float64)
        assert not difference(expected, fused(*inputs)), seed
        assert difference(expected, fused(*inputs, of_product=1.02)), seed
