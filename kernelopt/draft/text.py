"""Small helpers for writing readable Python."""

import ast
import keyword
from collections.abc import Iterable
from functools import lru_cache

WIDTH = 110
_TAKEN = {"tl", "triton", "torch", "nn", "libdevice", "self", "range", "float", "min", "max", "list", "grid"}
_TAKEN |= {"cdiv", "next_power_of_2", "expect", "vector_cores", "cube_cores", "load_by_rows", "store_by_rows"}
_TAKEN |= {
    "UNROLL",
    "GROUP",
    "STAGES",
    "math",
    "max_with_nan",
    "min_with_nan",
    "max_of_two",
    "min_of_two",
    "exact_fmod",
}
_TAKEN |= {"scan_of_rows", "look_up", "look_up_words", "high_half", "int64_of", "is_below", "high_product"}
_TAKEN |= {"near_quotient", "float_of_halves", "near_quotient_of_halves", "sum_of_int64s", "best_of_int64s"}
_TAKEN |= {"int64_of_sums", "sum_int64", "max_int64", "min_int64", "cumsum_int32", "cumsum_int64"}
_TAKEN |= {"tanh_of", "normal_cdf", "in_blocks", "TensorDescriptor", "round_to_even", "to_byte"}
_TAKEN |= {"cumsum_of_rows", "every_other", "top_k", "top_k_kernel", "sort_keys"}
_TAKEN |= {"sort_pieces_kernel", "order_pairs_kernel", "grouped_matmul", "grouped_matmul_kernel"}
_TAKEN |= {"attention_backward", "query_gradient_kernel", "key_gradient_kernel", "rows_of", "store_rows"}


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = _TAKEN | set(taken)

    def fresh(self, wish: str) -> str:
        wish = wish.lstrip("_") or "value"
        name, count = wish, 1
        while name in self._taken or keyword.iskeyword(name) or not name.isidentifier():
            count += 1
            name = f"{wish}_{count}" if wish.isidentifier() else f"value_{count}"
        self._taken.add(name)
        return name


@lru_cache(maxsize=4096)
def tidy(expression: str) -> str:
    """Formats it, so that code may be put together with brackets round every part."""
    return ast.unparse(ast.parse(expression, mode="eval")).replace("'", '"')


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def wrapped(opening: str, items: list[str], closing: str, depth: int = 0) -> list[str]:
    """On one line if that fits, else with the items filled into lines of their own."""
    room = WIDTH - 4 * depth
    if len(single := f"{opening}{', '.join(items)}{closing}") <= room:
        return [single]
    lines = [""]
    for item in items:
        if lines[-1] and len(f"    {lines[-1]} {item},") > room:
            lines.append("")
        lines[-1] = f"{lines[-1]} {item},".lstrip()
    return [opening, *indent(lines), closing]


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
