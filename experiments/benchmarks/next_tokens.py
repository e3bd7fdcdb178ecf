"""Captures a pretrained model around `generate`, and then compares its tokens with kernels and without.

python experiments/benchmarks/next_tokens.py capture --target 910b
kernelopt batch regions/manifest.toml --trials 0
kernelopt emulate --target 910b experiments/benchmarks/next_tokens.py compare
"""

import argparse
import logging
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kernelopt

PROMPTS = ("The capital of France is", "def fibonacci(n):", "Water boils at a temperature of one hundred")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("capture", "compare"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--target")
    parser.add_argument("--new-tokens", type=int, default=4)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16).eval()

    def continued(prompt: str) -> list[int]:
        given = tokenizer(prompt, return_tensors="pt")
        made = model.generate(**given, max_new_tokens=options.new_tokens, do_sample=False)
        return made[0, given.input_ids.shape[1] :].tolist()

    if options.step == "capture":
        with kernelopt.capture(model, options.target, out="regions"):
            continued(" ".join(PROMPTS * 8))
        return
    logging.getLogger("kernelopt").setLevel(logging.INFO)
    logging.getLogger("kernelopt").addHandler(logging.StreamHandler())
    originals = list(map(continued, PROMPTS))
    model.compile(backend="kernelopt")
    ours = list(map(continued, PROMPTS))
    for prompt, wanted, got in zip(PROMPTS, originals, ours, strict=True):
        print(f"{prompt!r}: {tokenizer.decode(wanted)!r}, and with kernels {tokenizer.decode(got)!r}")
    sys.exit(ours != originals)


if __name__ == "__main__":
    main()
