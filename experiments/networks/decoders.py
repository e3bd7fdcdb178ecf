"""What the language models share: one call at prefill, and one at decode."""

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Decoder(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.decoder = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def forward(self, tokens, keys=(), values=()):
        cache = DynamicCache()
        for layer in range(len(keys)):
            cache.update(keys[layer], values[layer], layer)
        return self.decoder(tokens, past_key_values=cache, logits_to_keep=1).logits


def prefill_and_decode(config):
    """Two prompts of 512 tokens, and then the next token of 16 such requests."""
    shape = config.num_hidden_layers, 16, config.num_key_value_heads, 512, config.head_dim
    past = [torch.randn(shape, dtype=torch.bfloat16) for _ in range(2)]
    return [
        [torch.randint(0, config.vocab_size, (2, 512))],
        [torch.randint(0, config.vocab_size, (16, 1)), *past],
    ]
