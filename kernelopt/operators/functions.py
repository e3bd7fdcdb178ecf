"""Makes an operator file of a plain function, or of a bare Model, from `--input` descriptions."""

import ast
import re

from kernelopt.errors import BadInput

_DTYPES = {
    **dict.fromkeys(("f32", "fp32", "float32"), "float32"),
    **dict.fromkeys(("f16", "fp16", "float16"), "float16"),
    **dict.fromkeys(("bf16", "bfloat16"), "bfloat16"),
    **dict.fromkeys(("f64", "fp64", "float64"), "float64"),
    **{short: f"int{bits}" for bits in (8, 16, 32, 64) for short in (f"i{bits}", f"int{bits}")},
    **{"u8": "uint8", "uint8": "uint8", "bool": "bool"},
}
_TENSOR = re.compile(r"(\w+)\s*\[([\d\s,]*)\]\s*(?:<\s*(\d+))?")


def wrapper_for(source: str, function: str, where: str) -> str:
    defined = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    if function not in defined:
        raise BadInput(f"{where} defines no function {function}. It has: {', '.join(defined) or 'none'}")
    arguments = defined[function].args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    names = [argument.arg for argument in positional]
    parameters = [
        f"{name}={ast.unparse(value)}" if value else name for name, value in zip(names, defaults, strict=True)
    ]
    rest = [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    return (
        "\n\nimport torch\n\n\nclass Model(torch.nn.Module):\n"
        f"    def forward({', '.join(['self', *parameters, *rest])}):\n"
        f"        return {function}({', '.join([*names, *rest])})\n"
        "\n\ndef get_init_inputs():\n    return []\n"
    )


def maker_for(inputs: tuple[str, ...]) -> str:
    arguments = "".join(f"        {_argument(text.strip())},\n" for text in inputs)
    return f"\n\ndef get_inputs():\n    import torch\n\n    return [\n{arguments}    ]\n"


def _argument(text: str) -> str:
    if (match := _TENSOR.fullmatch(text)) and match[1].lower() in _DTYPES:
        dtype, shape = _DTYPES[match[1].lower()], [int(size) for size in re.findall(r"\d+", match[2])]
        if "float" in dtype and not match[3]:
            return f"torch.randn({shape}, dtype=torch.{dtype})"
        if "float" not in dtype and (match[3] or dtype == "bool"):
            return f"torch.randint(0, {match[3] or 2}, {shape}, dtype=torch.{dtype})"
        raise BadInput(
            f"--input {text!r}: integer tensors, and only those, need a bound, as in 'i64[4096]<32000'"
        )
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        raise BadInput(
            f"--input {text!r} is neither a tensor such as 'bf16[4096,8192]' nor a literal such as 1e-6. "
            "Tensor types: f32, f16, bf16, f64, i8, i16, i32, i64, u8, bool"
        ) from None
    return ast.unparse(ast.parse(text))
