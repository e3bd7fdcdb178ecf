"""Splits a joint graph in two, and writes the `torch.autograd.Function` that calls both."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from kernelopt.draft.text import as_tuple, indent, wrapped
from kernelopt.draft.training.chunks import WIDTH, Loop, along_classes, classes_of, looped
from kernelopt.draft.training.joint import Joint, Part
from kernelopt.draft.training.repeats import without_repeats
from kernelopt.draft.training.saving import saved_values
from kernelopt.errors import NoDraft
from kernelopt.records.expr import Name, free_names, to_python
from kernelopt.records.graph import Dim, Graph, TensorType


@dataclass
class _Pass:
    """A function that takes tensors, integers and floats in that order, and gives a tuple of tensors."""

    name: str
    tensors: list[str]
    numbers: list[str]
    results: list[str]
    parts: dict[str, Part]
    """By the names of their functions. With no `code`, the one part is the pass itself."""
    code: list[str] = field(default_factory=list)


class Function:
    def __init__(self, graph: Graph, stem: str, taken: Collection[str]) -> None:
        """Raises NoDraft."""
        self.exported = graph = without_repeats(graph)
        self._joint = Joint(graph, taken)
        self._names = [self._joint.fresh(f"{stem}_{which}") for which in ("forward", "backward")]
        self._class = self._joint.fresh(f"{stem.title().replace('_', '')}Function")
        self.is_chunked = False
        if (classes := classes_of(self._joint)) and not graph.updates:
            with suppress(NoDraft):
                self._split(classes)
                self.is_chunked = True
        if not self.is_chunked:
            self._split(None)

    @property
    def parts(self) -> dict[str, Part]:
        return self._forward.parts | self._backward.parts

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self._names, *self.parts]), self._class]

    @property
    def custom_ops(self) -> list[str]:
        return [] if self.exported.updates else self._names

    @property
    def definitions(self) -> list[str]:
        code = [self._forward.code, self._backward.code, self._function_class()]
        return ["\n".join(lines) for lines in code if lines]

    def call(self) -> list[str]:
        """In the scope of the module's forward."""
        given, outputs = [self._joint.given[name] for name in self._arguments], self._outputs
        if self.exported.returns == (
            "$0" if len(outputs) == 1 else as_tuple([f"${at}" for at in range(len(outputs))])
        ):
            return wrapped(f"return {self._class}.apply(", given, ")")
        results, structure = self._joint.fresh("results"), self.exported.returns
        for at, ref in reversed(list(enumerate(self.exported.outputs))):
            structure = structure.replace(
                f"${at}", f"{results}[{outputs.index(ref)}]" if len(outputs) > 1 else results
            )
        return [*wrapped(f"{results} = {self._class}.apply(", given, ")"), f"return {structure}"]

    def _split(self, classes: Dim | None) -> None:
        joint, self._outputs = self._joint, list(self.exported.outputs)
        if len(set(self._outputs)) < len(self._outputs):
            raise NoDraft("it returns one tensor twice")
        self._saved = saved_values(joint, along_classes(joint, classes) if classes else ())
        made = [
            *self._outputs,
            *(ref for ref in self._saved if ref not in joint.inputs and ref not in self._outputs),
        ]
        gradients, given = (
            list(dict.fromkeys(joint.gradients.values())),
            [*filter(None, joint.cotangents), *self._saved],
        )
        if classes:
            self._forward = self._loop(self._names[0], looped(joint, classes, made, ()))
            self._backward = self._loop(self._names[1], looped(joint, classes, gradients, given))
        else:
            self._forward = _plain(self._names[0], joint.part(made, (), joint.updates))
            self._backward = _plain(self._names[1], joint.part(gradients, given))
        used = {
            *self._forward.tensors,
            *self._forward.numbers,
            *self._backward.tensors,
            *self._backward.numbers,
        }
        tensors = [
            each.path for each in joint.inputs.values() if each.path in used or each.path in joint.gradients
        ]
        self._arguments = [*tensors, *(name for name in joint.given if name in used and name not in tensors)]

    def _function_class(self) -> list[str]:
        joint, forward, backward = self._joint, self._forward, self._backward
        outputs, cotangents = list(map(joint.name, self._outputs)), list(filter(None, joint.cotangents))
        saved = [name for name in backward.tensors if name not in map(joint.name, cotangents)]
        constant = [name for name, cotangent in zip(outputs, joint.cotangents, strict=True) if not cotangent]
        forward_body = [
            *_assigned(forward.results, forward.name, [*forward.tensors, *forward.numbers]),
            *(wrapped("ctx.save_for_backward(", saved, ")", depth=3) if saved else ()),
            *([f"ctx.numbers = {as_tuple(backward.numbers)}"] if backward.numbers else ()),
            *([f"ctx.mark_non_differentiable({', '.join(constant)})"] if constant else ()),
            f"return {', '.join(outputs)}",
        ]
        taken = [joint.name(each) if each else joint.fresh("_") for each in joint.cotangents]
        gradients = [
            joint.name(joint.gradients[name]) if name in joint.gradients else "None"
            for name in self._arguments
        ]
        backward_body = [
            *([f"{_targets(saved)} = ctx.saved_tensors"] if saved else ()),
            *_assigned(
                backward.results,
                backward.name,
                [*backward.tensors, *["*ctx.numbers"] * bool(backward.numbers)],
            ),
            f"return {', '.join(gradients)}",
        ]
        methods = [
            "@staticmethod",
            *wrapped("def forward(", ["ctx", *self._arguments], "):", depth=1),
            *indent(forward_body),
            "",
            "@staticmethod",
            "@torch.autograd.function.once_differentiable",
            *wrapped("def backward(", ["ctx", *taken], "):", depth=1),
            *indent(backward_body),
        ]
        return [f"class {self._class}(torch.autograd.Function):", *indent(methods)]

    def _loop(self, name: str, loop: Loop) -> _Pass:
        joint, chunk, start = self._joint, loop.chunk, loop.start
        stages = {"before": loop.before, "chunk": chunk, "after": loop.after}
        names = {stage: joint.fresh(f"{name}_{stage}") for stage, part in stages.items() if part}
        parts = {names[stage]: part for stage, part in stages.items() if part}
        local = {start, *loop.totals, *loop.wholes, *(loop.before.results if loop.before else ())}
        tensors = [
            each
            for each in dict.fromkeys(each for part in parts.values() for each in part.tensors)
            if each not in local
        ]
        numbers = [loop.classes, *(each for part in parts.values() for each in part.numbers if each != start)]
        width, first = joint.fresh("width"), tensors[0]

        def shape(kind: TensorType) -> str:
            return as_tuple([size(dim) for dim in kind.dims])

        def size(dim: Dim) -> str:
            used = [dim.expr] if dim.expr in joint.sizes else list(map(Name, free_names(dim.expr)))
            numbers.extend(known := [joint.sizes[expr][0] for expr in used])
            if dim.expr in joint.sizes:
                return known[0]
            return to_python(dim.expr, dict(zip(free_names(dim.expr), known, strict=True)))

        def piece(tensor: str, dim: int) -> str:
            return f"{tensor}[{':, ' * dim}{start} : {start} + {width}]"

        given = [piece(each, loop.sliced[each]) if each in loop.sliced else each for each in chunk.parameters]
        pieces = chunk.results[len(loop.totals) :]
        body = [
            *(_assigned(loop.before.results, names["before"], loop.before.parameters) if loop.before else ()),
            *(
                f"{total} = {first}.new_full({shape(kind)}, {value}, dtype=torch.float32)"
                for total, (kind, value) in loop.totals.items()
            ),
            *(
                f"{whole} = {first}.new_empty({shape(kind)}, dtype=torch.{kind.dtype})"
                for whole, (kind, _) in loop.wholes.items()
            ),
            f"{width} = {WIDTH.replace('classes', loop.classes)}",
            f"for {start} in range(0, {loop.classes}, {width}):",
            *indent(_assigned([*loop.totals, *pieces], names["chunk"], given)),
            *indent(
                [
                    f"{piece(whole, dim)}.copy_({each})"
                    for (whole, (_, dim)), each in zip(loop.wholes.items(), pieces, strict=True)
                ]
            ),
            *wrapped(f"return {names['after']}(", loop.after.parameters, ")"),
        ]
        sizes = [each for each, _ in joint.sizes.values()]
        numbers = sorted(dict.fromkeys(numbers), key=lambda each: each not in sizes)
        code = [
            *wrapped(f"def {name}(", [*tensors, *numbers], "):"),
            '    """The logits are never all in memory."""',
            *indent(body),
        ]
        return _Pass(name, tensors, numbers, list(loop.after.results), parts, code)


def _plain(name: str, part: Part) -> _Pass:
    return _Pass(name, list(part.tensors), list(part.numbers), list(part.results), {name: part})


def _targets(names: Collection[str]) -> str:
    return ", ".join(names) if len(names) > 1 else as_tuple(list(names))


def _assigned(results: Collection[str], function: str, arguments: list[str]) -> list[str]:
    return wrapped(f"{_targets(results)} = {function}(", arguments, ")", depth=3)
