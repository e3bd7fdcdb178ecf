"""ViT-B/16 in bfloat16, with random weights."""

import torch
from transformers import ViTConfig, ViTForImageClassification


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.vit = ViTForImageClassification(ViTConfig()).bfloat16().eval()

    def forward(self, images):
        return self.vit(images).logits


def get_inputs():
    return [torch.randn(32, 3, 224, 224, dtype=torch.bfloat16)]
