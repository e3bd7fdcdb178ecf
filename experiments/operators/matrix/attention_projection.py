"""The output projection of Llama 3 8B's attention, at decode and at prefill."""

import torch
from torch import nn


class Model(nn.Linear):
    def __init__(self, width, features):
        super().__init__(width, features, bias=False, dtype=torch.bfloat16)


def get_input_groups():
    return [[torch.randn(tokens, 4096, dtype=torch.bfloat16)] for tokens in (16, 4096)]


def get_init_inputs():
    return [4096, 4096]
