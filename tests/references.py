"""A plain function as a reference. Apart from `support`, which does not import torch."""

import torch

from kernelopt.worker.reference.expected import expect, results_of


def expected_of(reference, x):
    model = type("Model", (torch.nn.Module,), {"forward": lambda self, x: reference(x)})()
    return expect(results_of, model, {"input": [x]}, "default", torch.float64)
