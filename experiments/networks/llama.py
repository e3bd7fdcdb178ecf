"""The sizes of Llama 3 8B, with random weights."""

from decoders import Decoder, prefill_and_decode
from transformers import LlamaConfig

CONFIG = LlamaConfig(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    rms_norm_eps=1e-5,
)


class Model(Decoder):
    def __init__(self):
        super().__init__(CONFIG)


def get_input_groups():
    return prefill_and_decode(CONFIG)
