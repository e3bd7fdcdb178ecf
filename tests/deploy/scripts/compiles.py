"""Prints how many kernels Triton compiles: for some token counts, in warm_up(), and after that."""

import json
import runpy
import sys

import torch

benchmark, target, folder = sys.argv[1:]
compiled = runpy.run_path(benchmark)["without_a_device"](target)
sys.path.insert(0, folder)
kernel, reference = map(__import__, ("kernel", "reference"))
new, width = kernel.ModelNew(), reference.get_inputs()[0].shape[1:]


def count(action):
    before = len(compiled)
    action()
    return len(compiled) - before


def calls(*counts):
    return lambda: [new(torch.empty(tokens, *width)) for tokens in counts]


print(json.dumps([count(calls(5, 1, 16)), count(lambda: new.warm_up("cpu")), count(calls(*range(1, 100)))]))
