"""Eight layers of `llama.py`. Inductor takes minutes for all 32, each time that a region is left out."""

from decoders import Decoder, prefill_and_decode
from llama import CONFIG

CONFIG.num_hidden_layers = 8


class Model(Decoder):
    def __init__(self):
        super().__init__(CONFIG)


def get_input_groups():
    return prefill_and_decode(CONFIG)
