"""A serving team's program, with the package `llama_kernels` and no kernelopt. Its argument is the device."""

import copy
import sys

import llama_kernels
import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
config = LlamaConfig(**sizes, num_hidden_layers=2, vocab_size=300, rms_norm_eps=1e-5, pad_token_id=0)
torch.manual_seed(0)
original = LlamaForCausalLM(config).to(sys.argv[1], torch.bfloat16).eval()
model = llama_kernels.apply(copy.deepcopy(original))
llama_kernels.warm_up(model)
for batch, length in ((1, 1), (1, 7), (2, 19)):
    prompt = torch.randint(3, 300, (batch, length), device=sys.argv[1])
    options = {
        "output_logits": True,
        "return_dict_in_generate": True,
        "min_new_tokens": 2,
        "max_new_tokens": 2,
    }
    made = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
    with torch.no_grad():
        wanted = original(made.sequences[:, :-1]).logits[:, -2:].float()
    torch.testing.assert_close(torch.stack(made.logits, 1), wanted, rtol=0.03, atol=0.03)
rows = llama_kernels.report(model)
assert [row["function"] for row in rows].count("apply_rotary_pos_emb") == 2, rows
assert [row["kernel_calls"] + row["fallbacks"] for row in rows] == [6] * 9, rows
# Only a device can show that the original is faster.
excused = {"the original is faster at this size"} if sys.argv[1] == "cuda" else set()
assert {reason for row in rows for reason in row["reasons"]} <= excused, rows
