"""The planner alone, on cases that are made by hand. A function stands in for the reference."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt.gate.plan import Planner
from kernelopt.gate.sizing import LARGE, NATIVE, USUAL
from kernelopt.records.domain import Operand, Overload, Size
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Call, Case

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(2, 20_000), min_size=1, max_size=4)
LARGE_MATRIX = (Size("rows", "x.shape[0]", 4096), Size("width", "x.shape[1]", 8192))


def case_of(sizes, guards=(), op="add", dtypes=("float32",), flops=0):
    """Each argument has all the sizes."""
    names = tuple(size.name for size in sizes)
    dims = tuple(Dim(size.example, size.name) for size in sizes)
    inputs = tuple(TensorType(dtype, dims) for dtype in dtypes)
    operands = tuple(Operand(f"x{index}", dtype, names) for index, dtype in enumerate(dtypes))
    calls = (Call(op, dtypes[0], 0, flops),)
    return Case(inputs, (), inputs[:1], calls, 0, "", overload=Overload(operands, tuple(sizes), guards))


def free(shape):
    return [Size(f"s{axis}", f"x.shape[{axis}]", size) for axis, size in enumerate(shape)]


def planner_for(case, refuses=lambda sizes: False, native=False):
    return Planner(case, lambda sample: "it will not do" if refuses(sample.sizes) else "", False, native)


def elements(sample):
    return max(map(math.prod, sample.shapes))


@seeded
@given(multiple=st.sampled_from([1, 2, 3, 64]), low=st.integers(1, 600), tied=st.booleans())
def test_every_sample_lies_in_the_domain(multiple, low, tied):
    sizes = [Size("rows", "x.shape[0]", 768, low, 1000), Size("width", "x.shape[1]", 768, multiple=multiple)]
    case = case_of(sizes, guards=("rows == width",) if tied else ())
    planner = planner_for(case, native=True)
    usual = planner.samples(few=False)
    assert usual
    for sample in (*usual, *planner.larger_samples, *planner.regular_samples, *planner.native_samples):
        assert not case.overload.broken(sample.sizes)
        assert sample.shapes == case.overload.shapes(sample.sizes)


@seeded
@given(shapes)
def test_budgets_hold(shape):
    planner = planner_for(case_of(free(shape)), native=True)
    # A size is not halved below 3, though the budget may leave room for only 2.
    slack = (3 / 2) ** (len(shape) - 1)
    for samples, budget in [
        (planner.samples(few=False), USUAL),
        (planner.larger_samples + planner.regular_samples, LARGE),
        (planner.native_samples, NATIVE),
    ]:
        assert all(elements(sample) <= slack * budget.elements for sample in samples)


@seeded
@given(st.lists(st.sampled_from([64, 512, 4096]), min_size=1, max_size=4))
def test_no_tile_divides_a_ragged_size(shape):
    first = planner_for(case_of(free(shape))).samples(few=False)[0]
    assert first.name == "ragged"
    assert all(size % 2 for size in first.shapes[0])


def test_each_size_is_tried_past_its_real_one():
    samples = planner_for(case_of(free([100, 200, 5000]))).samples(few=False)
    assert [max(sample.shapes[0][axis] for sample in samples) for axis in range(3)] == [103, 203, 5003]


def test_every_shape_gets_signed_values_and_the_first_gets_every_kind():
    samples = planner_for(case_of(LARGE_MATRIX, op="_softmax", dtypes=("float32", "float32"))).samples(
        few=False
    )
    signed = {sample.shapes for sample in samples if sample.values == "signed"}
    assert signed == {sample.shapes for sample in samples}
    first = [sample for sample in samples if sample.shapes == samples[0].shapes]
    assert {sample.values for sample in first} == {"given", "signed", "large", "small", "special"}
    assert {sample.strides for sample in first} > {"strided", "sliced", "transposed", "expanded", "aliased"}
    assert [sample.shapes[0][-1] for sample in samples if sample.values == "masked"] == [8195]


def test_a_small_case_is_checked_at_its_real_shape():
    planner = planner_for(case_of(free([8, 96])))
    assert {planner.real(), planner.real("signed")} <= set(planner.samples(few=True))


def test_a_refused_shape_is_replaced():
    samples = planner_for(case_of(LARGE_MATRIX), lambda sizes: sizes["width"] % 16).samples(few=False)
    assert {sample.name for sample in samples} == {"ragged", "tiny", "aligned", "long"}
    assert not any(sample.sizes["width"] % 16 for sample in samples)


def test_equal_sizes_stay_equal_if_the_reference_insists():
    samples = planner_for(case_of(free([900, 900])), lambda sizes: sizes["s0"] != sizes["s1"]).samples(False)
    assert samples[0].shapes == ((301, 301),)


def test_two_windows_fit_in_the_smallest_sample():
    case = case_of(free([16, 224]), op="max_pool1d")
    samples = planner_for(case, lambda sizes: sizes["s1"] < 7).samples(few=False)
    assert min(sample.sizes["s1"] for sample in samples) == 8


def test_native_samples_shrink_with_the_matrix_work():
    light, heavy = (planner_for(case_of(free([2048, 2048]), flops=flops)) for flops in (0, 1 << 35))
    assert light.native_samples[0].shapes == light.real().shapes
    assert elements(heavy.native_samples[0]) < elements(heavy.real()) / 16


def test_with_no_sample_the_planner_says_why():
    planner = planner_for(case_of(LARGE_MATRIX), lambda sizes: True)
    assert not planner.samples(few=False)
    assert planner.why_no_samples(fixed_shapes=False).endswith("The last: it will not do")
    huge = planner_for(case_of(free([1 << 15, 1 << 15])))
    assert not huge.fixed_samples()
    assert "--fixed-shapes" in huge.why_no_samples(fixed_shapes=True)
