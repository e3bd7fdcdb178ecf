"""GRPO's loss for each token: a clipped policy gradient, and a penalty for leaving the reference model."""

import torch
from torch import nn

VOCABULARY = 151936


class Model(nn.Module):
    def __init__(self, clip=0.2, beta=0.04):
        super().__init__()
        self.clip, self.beta = clip, beta

    def forward(self, logits, tokens, old_log_p, reference_log_p, advantages):
        log_p = logits.float().log_softmax(-1).gather(-1, tokens.unsqueeze(-1)).squeeze(-1)
        ratio, gap = (log_p - old_log_p).exp(), reference_log_p - log_p
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - self.clip, 1 + self.clip) * advantages)
        return self.beta * (gap.exp() - gap - 1) - gain


def case(tokens):
    logits = torch.randn(tokens, VOCABULARY, dtype=torch.bfloat16)
    log_ps = [torch.randn(tokens) - 12 for _ in range(2)]
    return [logits, torch.randint(0, VOCABULARY, (tokens,)), *log_ps, torch.randn(tokens)]


def get_input_groups():
    return [case(16), case(8192)]
