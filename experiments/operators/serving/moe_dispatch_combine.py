"""Sorts tokens by expert, and sums each token's weighted results. A scale stands for each expert's layer."""

import torch
from torch import nn

EXPERTS, CHOSEN, WIDTH = 128, 8, 2048


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.expert_scale = nn.Parameter(torch.ones(EXPERTS, WIDTH, dtype=torch.bfloat16))

    def forward(self, x, experts, weights):
        by_expert, order = experts.flatten().sort(stable=True)
        counts = torch.zeros(EXPERTS, dtype=torch.int64, device=x.device)
        counts.scatter_add_(0, by_expert, torch.ones_like(by_expert))
        tokens = order // experts.shape[1]
        results = x[tokens] * self.expert_scale[by_expert]
        weighted = results.float() * weights.flatten()[order].unsqueeze(1)
        return torch.zeros_like(x, dtype=torch.float32).index_add_(0, tokens, weighted).to(x.dtype), counts


def get_input_groups():
    return [
        [
            torch.randn(tokens, WIDTH, dtype=torch.bfloat16),
            torch.randint(0, EXPERTS, (tokens, CHOSEN)),
            torch.randn(tokens, CHOSEN).softmax(-1),
        ]
        for tokens in (16, 4099)
    ]
