"""A Llama from transformers with a package and without it: logits, kernel calls, compiles and speed.

    kernelopt batch experiments/operators/llama --target h100 --name llama
    kernelopt package --batch llama --name llama_kernels --out llama-kernels && pip install ./llama-kernels
    python experiments/benchmarks/generate.py

Under `kernelopt emulate`, pass `--device cpu`. Nothing is compiled there, and the speeds mean nothing.
"""

import argparse
import copy
import time

import llama_kernels
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from triton.compiler import CompiledKernel

TEXT = "A kernel that passes is right for every input that it accepts, however many tokens there are. "


def generate(model: torch.nn.Module, prompt: torch.Tensor, count: int) -> tuple[object, float]:
    started = time.perf_counter()
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    lengths = {"min_new_tokens": count, "max_new_tokens": count}
    made = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options, **lengths)
    made.sequences.cpu()
    return made, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1, 2, 7, 16, 33, 100, 257, 1000, 4099])
    parser.add_argument("--new-tokens", type=int, default=64)
    given = parser.parse_args()
    original = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.bfloat16).to(given.device)
    exact, model = copy.deepcopy(original).float(), llama_kernels.apply(copy.deepcopy(original))
    text = AutoTokenizer.from_pretrained(given.model)(TEXT, return_tensors="pt").input_ids.to(given.device)
    llama_kernels.warm_up(model)
    compiles, build = [], CompiledKernel.__init__
    CompiledKernel.__init__ = lambda *args: compiles.append(1) or build(*args)
    seconds, errors = {"kernels": 0.0, "original": 0.0}, {"kernels": 0.0, "original": 0.0}
    generate(original, text, 2)
    for length in given.lengths:
        prompt = text.repeat(1, length)[:, :length]
        for name, each in (("kernels", model), ("original", original)):
            made, taken = generate(each, prompt, given.new_tokens)
            with torch.no_grad():
                wanted = exact(made.sequences[:, :-1], logits_to_keep=given.new_tokens).logits
            seconds[name] += taken
            errors[name] = max(errors[name], float((torch.stack(made.logits, 1) - wanted).abs().max()))
    rows = llama_kernels.report(model)
    calls, fallbacks = (sum(row[key] for row in rows) for key in ("kernel_calls", "fallbacks"))
    print(f"{len(rows)} swaps; {calls} of {calls + fallbacks} calls took a kernel; {len(compiles)} compiles")
    for name, taken in seconds.items():
        speed = len(given.lengths) * given.new_tokens / taken
        print(
            f"{name}: {speed:.1f} tokens a second; logits differ from float32's by up to {errors[name]:.2f}"
        )


if __name__ == "__main__":
    main()
