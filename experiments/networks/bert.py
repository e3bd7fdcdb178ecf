"""BERT-base in bfloat16, with random weights."""

import torch
from transformers import BertConfig, BertModel


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = BertModel(BertConfig()).bfloat16().eval()

    def forward(self, tokens):
        return self.bert(tokens).last_hidden_state


def get_inputs():
    return [torch.randint(0, 30522, (32, 256))]
