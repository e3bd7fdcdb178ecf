"""Accepts each request's drafted tokens up to the first that the target rejects. The others become -1."""

import torch
from torch import nn

VOCABULARY, DRAFTED = 155136, 4


class Model(nn.Module):
    def forward(self, target_probabilities, drafted, draft_probabilities, uniform):
        theirs = target_probabilities.gather(-1, drafted.unsqueeze(-1)).squeeze(-1)
        accepted = (theirs >= uniform * draft_probabilities).long().cumprod(-1)
        return torch.where(accepted.bool(), drafted, -1), accepted.sum(-1)


def case(requests):
    return [
        torch.randn(requests, DRAFTED, VOCABULARY).softmax(-1),
        torch.randint(0, VOCABULARY, (requests, DRAFTED)),
        torch.rand(requests, DRAFTED) * 4 / VOCABULARY,
        torch.rand(requests, DRAFTED),
    ]


def get_input_groups():
    return [case(15), case(128)]
