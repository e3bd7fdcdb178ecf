"""Functions that a draft's file holds if it calls them."""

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
    **{f"{kind}_with_nan": _WITH_NAN.format(kind=kind) for kind in ("max", "min")},
    "exact_fmod": '''\
@triton.jit
def exact_fmod(a, b):
    """Ascend has no fmod. Factors are split in halves, so that no product is rounded."""
    rest, size = tl.abs(a) + tl.zeros_like(b), tl.abs(b)
    high = size * 4097.0 - (size * 4097.0 - size)
    for _ in tl.static_range(2):
        times = tl.floor(rest / size)
        upper = times * 4097.0 - (times * 4097.0 - times)
        lower, low, product = times - upper, size - high, times * size
        rest = rest - product - (upper * high - product + upper * low + lower * high + lower * low)
    rest = tl.where(tl.abs(a) < size, tl.abs(a), tl.where(rest < 0.0, rest + size, rest))
    return tl.where(a < 0.0, -rest, rest)''',
}

CORE_COUNT = """\
@functools.cache
def {unit}_cores(device):
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["{key}"]"""

EXPECT = '''\
def expect(what, actual, wanted):
    """The kernels trust these, so a call that breaks one must not reach them."""
    if actual != wanted:
        raise ValueError(f"this kernel needs {what} to be {wanted}, not {actual}")'''
