"""A fused attention's backward takes each row's sum from the rounded result. That has to pass."""

import torch
import torch.nn.functional as F

from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.expected import expect


def eager(model, given):
    operands = [each.detach().requires_grad_() for each in given["input"]]
    with torch.enable_grad():
        attended = F.scaled_dot_product_attention(*operands, is_causal=True)
        return {"gradient": torch.autograd.grad(attended, operands[0], given["cotangent"])[0]}


def fused(query, key, value, grad, of_row_sum):
    query, key, value, grad = (each.float() for each in (query, key, value, grad))
    scale, seen = query.shape[-1] ** -0.5, torch.ones(query.shape[-2], key.shape[-2]).tril().bool()
    weights = (query @ key.mT * scale).where(seen, -torch.inf).softmax(-1)
    attended = (weights.bfloat16().float() @ value).bfloat16()
    scores_grad = weights * (grad @ value.mT - (grad * attended).sum(-1, keepdim=True) * of_row_sum)
    return (scores_grad.bfloat16().float() @ key * scale).bfloat16()


def test_its_rounding_passes_and_a_wrong_row_sum_does_not():
    shapes = (5, 67), (3, 67), (3, 37), (5, 37)
    for seed in range(40):
        torch.manual_seed(seed)
        *operands, grad = (torch.randn(16, 16, *shape, dtype=torch.bfloat16) for shape in shapes)
        given = {"input": operands, "cotangent": grad}
        expected = expect(eager, torch.nn.Identity(), given, "default", torch.float64)
        assert not difference(expected, {"gradient": fused(*operands, grad, 1.0)}), seed
        assert difference(expected, {"gradient": fused(*operands, grad, 1.03)}), seed
