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
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from triton.compiler import CompiledKernel

TEXT = "A kernel that passes is right for every input that it accepts, however many tokens there are. "


def pretrained(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    text = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16), text


def made_up() -> tuple[torch.nn.Module, torch.Tensor]:
    """With the sizes of SmolLM2-135M."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192}
    config = LlamaConfig(**sizes, **heads, rms_norm_eps=1e-5, tie_word_embeddings=True, pad_token_id=0)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval(), torch.randint(
        3, 49152, (1, 97)
    )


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
    parser.add_argument("--random", action="store_true", help="its shapes with random weights: no download")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1, 2, 7, 16, 33, 100, 257, 1000, 4099])
    parser.add_argument("--new-tokens", type=int, default=64)
    given = parser.parse_args()
    # cuDNN's attention plans anew for each length, and whichever model ran first would pay for that.
    torch.backends.cuda.enable_cudnn_sdp(False)
    original, text = (
        each.to(given.device) for each in (made_up() if given.random else pretrained(given.model))
    )
    exact, model = copy.deepcopy(original).float(), llama_kernels.apply(copy.deepcopy(original))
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
    print("fallbacks:", *{reason for row in rows for reason in row["reasons"]} or ["none"])
    for name, taken in seconds.items():
        speed = len(given.lengths) * given.new_tokens / taken
        print(
            f"{name}: {speed:.1f} tokens a second; logits differ from float32's by up to {errors[name]:.2f}"
        )


if __name__ == "__main__":
    main()
