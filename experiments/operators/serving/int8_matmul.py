"""An int8 matmul, scaled back by each token's and each channel's scale."""

import torch
from torch import nn

WIDTH = 4096


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (width, width), dtype=torch.int8))
        self.register_buffer("channel_scale", torch.full((width,), 0.001))

    def forward(self, x, token_scale):
        total = torch._int_mm(x, self.weight.t())
        return (total.float() * token_scale.unsqueeze(1) * self.channel_scale).bfloat16()


def get_input_groups():
    # torch's own int8 matmul takes more than 16 rows on a GPU.
    return [
        [torch.randint(-127, 128, (tokens, WIDTH), dtype=torch.int8), torch.rand(tokens) / 30]
        for tokens in (24, 4099)
    ]


def get_init_inputs():
    return [WIDTH]
