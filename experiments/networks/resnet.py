"""ResNet-50 in bfloat16, with random weights."""

import torch
from transformers import ResNetConfig, ResNetForImageClassification


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.resnet = ResNetForImageClassification(ResNetConfig()).bfloat16().eval()

    def forward(self, images):
        return self.resnet(images).logits


def get_inputs():
    return [torch.randn(32, 3, 224, 224, dtype=torch.bfloat16)]
