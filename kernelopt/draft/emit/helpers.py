"""Functions that a draft's file holds if it calls them."""

from pathlib import Path

from kernelopt.draft.ir.tensor import TemplateCall

TEMPLATES = {
    path.name.partition(".")[0]: path.read_text(encoding="utf-8").strip()
    for path in sorted((Path(__file__).parents[1] / "templates").glob("*.py.txt"))
}

_WITH_NAN = '''\
@triton.jit
def {kind}_of_two(a, b):
    return tl.{kind}imum(a, b, tl.PropagateNan.ALL)


@triton.jit
def {kind}_with_nan(x, axis: tl.constexpr, keep_dims: tl.constexpr = False):
    """tl.{kind} skips NaN, and torch passes it on."""
    return tl.reduce(x, axis, {kind}_of_two, keep_dims=keep_dims)'''

HELPERS = {
    "load_by_rows": '''\
@triton.jit
def load_by_rows(pointers, mask, other):
    """Neighbouring threads read neighbouring columns. With strides, Triton might give them rows."""
    return tl.reshape(tl.load(tl.ravel(pointers), mask=tl.ravel(mask), other=other), pointers.shape)''',
    "store_by_rows": '''\
@triton.jit
def store_by_rows(pointers, values, mask):
    """Neighbouring threads write neighbouring columns. With strides, Triton might give them rows."""
    tl.store(tl.ravel(pointers), tl.ravel(tl.broadcast_to(values, pointers.shape)), mask=tl.ravel(mask))''',
    "every_other": """\
@triton.jit
def every_other(pairs, first: tl.constexpr):
    if len(pairs.shape) > 1:
        even, odd = tl.split(tl.reshape(pairs, [pairs.shape[0], pairs.shape[1] // 2, 2]))
    else:
        even, odd = tl.split(tl.reshape(pairs, [pairs.shape[0] // 2, 2]))
    return odd if first else even""",
    **{f"{kind}_with_nan": _WITH_NAN.format(kind=kind) for kind in ("max", "min")},
}

CORE_COUNT = """\
@functools.cache
def {unit}_cores(device):
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["{key}"]"""

ON_HOST = {
    "cdiv": '''\
def cdiv(size, divisor):
    """On the host, Triton's own takes microseconds."""
    return (size + divisor - 1) // divisor''',
    "next_power_of_2": """\
def next_power_of_2(size):
    return 1 << (size - 1).bit_length()""",
    "in_blocks": '''\
def in_blocks(tensor, shape, strides, block):
    """A descriptor takes no empty tensor, and only rows that start at a multiple of 16 bytes."""
    starts = [tensor.data_ptr(), *(stride * tensor.element_size() for stride in strides[:-1])]
    if 0 in shape or any(start % 16 for start in starts):
        given, shape = tensor.as_strided(shape, strides), [max(size, 1) for size in shape]
        tensor = tensor.new_zeros((*shape[:-1], (shape[-1] + 15) // 16 * 16))
        tensor[tuple(map(slice, given.shape))].copy_(given)
        strides = list(tensor.stride())
    return TensorDescriptor(tensor, shape, strides, block)''',
    "expect": '''\
def expect(what, actual, wanted):
    """The kernels trust these, so a call that breaks one must not reach them."""
    if actual != wanted:
        raise ValueError(f"this kernel needs {what} to be {wanted}, not {actual}")''',
}


def block_constants(call: TemplateCall) -> dict[str, int]:
    """The file's constants for it, in the order of the template's last parameters."""
    return {f"{call.template.upper()}_{name}": size for name, size in call.blocks.items()}
