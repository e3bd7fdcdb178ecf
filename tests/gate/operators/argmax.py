import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.argmax(dim=-1)


def get_inputs():
    return [torch.rand(512, 2048, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
