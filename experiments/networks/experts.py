"""Eight layers with the sizes of Qwen3-30B-A3B, a mixture of 128 experts, with random weights."""

from decoders import Decoder, prefill_and_decode
from transformers import Qwen3MoeConfig

CONFIG = Qwen3MoeConfig(num_hidden_layers=8, head_dim=128, norm_topk_prob=True)


class Model(Decoder):
    def __init__(self):
        super().__init__(CONFIG)


def get_input_groups():
    return prefill_and_decode(CONFIG)
