"""What a kernel ships with: the check of its domain, its custom operator and its warm-up."""

import ast
import keyword
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from kernelopt.export.calls import as_tuple, can_be_rebuilt, passed_on, rebuilt_call
from kernelopt.export.counts import token_counts
from kernelopt.export.thin import may_pack_weights, state_key, thin_call
from kernelopt.gate.guard import guarded
from kernelopt.records.domain import Domain, Operand, Overload, Results
from kernelopt.records.forward import FROM_SELF, parsed_parameters
from kernelopt.records.operator import digest
from kernelopt.records.space import custom_ops_in
from kernelopt.records.stored import StoredRun
from kernelopt.records.text import printable
from kernelopt.targets.catalog import find_target
from kernelopt.templating import environment

_FORMATS = Path(__file__).parents[1] / "runtime/formats.py"
_COMMENT_WIDTH = 104
# A parameter of forward may have the name of any of these.
_CALLED = re.compile(r"(?<![\w.])(min|max|abs|len|round)(?=\()")


@dataclass(frozen=True)
class _Op:
    """A custom operator, for the overloads that take and give the same things."""

    schema: str
    arguments: str
    structure: str
    made: tuple[int, ...]


def wrapped_kernel(source: str, domain: Domain, run: StoredRun, imported: Iterable[str]) -> str:
    """Its ModelNew raises OutsideDomain on any call that the domain does not hold."""
    templates = environment(
        jinja2.FileSystemLoader(Path(__file__).with_name("templates")), keep_trailing_newline=True
    )
    text = "\n".join([source, *imported])
    wrapper = _Wrapper(source, domain, may_pack_weights(text, domain))
    stem = re.sub(r"\W+", "_", run.operator, flags=re.ASCII).lstrip("_0123456789").lower() or "kernel"
    code = templates.get_template("wrapper.py.j2").render(
        wrapper=wrapper,
        domain=domain,
        device=find_target(run.target).device,
        formats=textwrap.indent(
            _FORMATS.read_text(encoding="utf-8").split("\n\n", 1)[1].replace("\n\n\n", "\n\n"), "    "
        ),
        convolves="conv" in text.lower(),
        counts_of=lambda overload: token_counts(overload, run.layouts),
        op_name=f"{stem}_{digest(source + repr(domain))[:8]}",
        comments=[
            line
            for words in domain.lines()
            for line in textwrap.wrap(printable(words), _COMMENT_WIDTH, subsequent_indent="  ")
        ],
        as_tuple=as_tuple,
        passed_on=passed_on,
        python=repr,
    )
    return guarded(source, code.rstrip() + "\n")


class _Wrapper:
    """The parts of the template that follow from the domain. `_state` holds what is read from the module."""

    def __init__(self, source: str, domain: Domain, packs: bool) -> None:
        self._domain, self.packs = domain, packs
        self.free = {each.path: each.literal for each in domain.attributes if each.free}
        self.modes = {f"{name}.training".lstrip("."): mode for name, mode in domain.modes.items()}
        fixed = {each.path: each.literal for each in domain.attributes if not each.free}
        fixed |= {path: str(mode) for path, mode in self.modes.items()}
        self.state = [*(weight.path for weight in domain.weights), *self.free]
        tests = " ".join(self._in_state(each.test) for call in domain.overloads for each in call.indices)
        stateless = not (packs or FROM_SELF.search(tests))
        self._thin = thin_call(source, domain, [*self.state, *fixed]) if stateless else None
        self.fixed = {path: fixed[path] for path in (self._thin.paths if self._thin else ()) if path in fixed}
        self.state += self.fixed
        self.launch = self._thin and self._in_state(self._thin.code)
        self.op_of = {
            overload: None if domain.has_backward else self._op(overload) for overload in domain.overloads
        }
        self.ops = [op for op in dict.fromkeys(self.op_of.values()) if op]
        self.writes = any(tensor.written for overload in domain.overloads for tensor in overload.tensors)
        changes = self.writes or any(weight.written for weight in domain.weights)
        self.custom_ops = custom_ops_in(source) if self.launch and not changes else []

    def untrained(self, tensors: Sequence[Operand]) -> list[tuple[int, str]]:
        return [(at, each.path) for at, each in enumerate(tensors) if "float" in each.dtype and not each.grad]

    def readers(self, directly: bool = False) -> list[str]:
        """`directly` skips the lookup that has to fail before a module looks among its weights."""

        def read(owner: str, name: str, held: bool) -> str:
            if held and directly:
                return f"_held({owner}, {name!r})"
            plain = name.isidentifier() and not keyword.iskeyword(name)
            return f"{owner}.{name}" if plain else f"getattr({owner}, {name!r})"

        readers = []
        for path in self.state:
            code = "self"
            *owners, last = path.split(".")
            for name in owners:
                code = read(code, name, True)
            code = read(code, last, path not in (*self.free, *self.fixed))
            optional = path in self.free and not self.launch
            readers.append(f"({code} if has(self, {path!r}) else {self.free[path]})" if optional else code)
        return readers

    def tests(self, overload: Overload) -> list[tuple[str, str]]:
        """With their words. A shape is read once, since that takes longer than the tests on it."""
        tests = list(overload.assumptions())
        if most := self._domain.most_elements:
            tests += [(test := f"{overload.as_python(count)} <= {most}", test) for count in overload.extents]
        if self._domain.contiguous:
            tests += [
                (f"{each.path}.is_contiguous()", f"{each.path} to be contiguous") for each in overload.tensors
            ]
        for number, tensor in enumerate(overload.tensors):
            path, shape = tensor.path, f"_shape{number}"
            for place, (test, words) in enumerate(tests):
                test = test.replace(f"torch.is_tensor({path})", f"isinstance({path}, torch.Tensor)")
                test = test.replace(f" {path}.dim()", f" len({shape} := {path}.shape)")
                tests[place] = re.sub(rf"(?<![\w.]){re.escape(path)}\.shape\[", f"{shape}[", test), words
        return [(self.code(test), words) for test, words in tests]

    def code(self, expression: str) -> str:
        """For a function that has forward's parameters."""
        taken = {
            node.arg
            for node in ast.walk(parsed_parameters(self._domain.parameters))
            if isinstance(node, ast.arg)
        }
        return _CALLED.sub(
            lambda call: f"builtins.{call[0]}" if call[0] in taken else call[0], self._in_state(expression)
        )

    def multiples(self, overload: Overload) -> dict[str, int]:
        return {size.name: size.multiple for size in overload.sizes if size.multiple > 1}

    def flat(self, overload: Overload) -> list[str]:
        """The paths of what a custom operator takes from the call."""
        return [each.path for each in overload.tensors] + [each.path for each in overload.plain if each.free]

    def arguments(self, overload: Overload) -> str:
        """The function that makes a call from those."""
        if not can_be_rebuilt(overload):
            return "None"
        names = dict(zip(self.flat(overload), _names(self.flat(overload)), strict=True))
        return (
            f"lambda {', '.join(names.values())}: ({rebuilt_call(self._domain.parameters, overload, names)})"
        )

    def results(self, results: Results) -> str:
        made = [each for each in results.tensors if not each.path]
        shapes = (as_tuple([self.code(dim) if dim else "None" for dim in each.dims]) for each in made)
        return as_tuple([f"({shape}, torch.{each.dtype})" for shape, each in zip(shapes, made, strict=True)])

    def _op(self, overload: Overload) -> _Op | None:
        if not (overload.results and can_be_rebuilt(overload)):
            return None
        weights, flat = self._domain.weights, self.flat(overload)
        kinds = [
            f"Tensor(a{at}!)" if each.written else "Tensor"
            for at, each in enumerate((*overload.tensors, *weights))
        ]
        kinds[len(overload.tensors) : len(overload.tensors)] = ["float"] * (len(flat) - len(overload.tensors))
        kinds += ["float"] * len(self.free) + ([] if self.launch else ["int"])
        names = _names(
            [*flat, *self.state[: len(self.state) - len(self.fixed)], *([] if self.launch else ["module"])]
        )
        results = overload.results.tensors
        made = tuple(at for at, each in enumerate(results) if not each.path)
        gives = "Tensor" if len(made) == 1 else f"({', '.join(['Tensor'] * len(made))})"
        parts = [each.path or f"_made[{made.index(at)}]" for at, each in enumerate(results)]
        return _Op(
            schema=f"({', '.join(map(' '.join, zip(kinds, names, strict=True)))}) -> {gives}",
            arguments=self.arguments(overload),
            structure=re.sub(r"\$(\d+)", lambda number: parts[int(number[1])], overload.results.structure),
            made=made,
        )

    def _in_state(self, expression: str) -> str:
        def replaced(chain: re.Match[str]) -> str:
            steps = re.findall(r"\.\w+|\[\d+\]", chain[0])
            for count in range(len(steps), 0, -1):
                if (key := state_key("self" + "".join(steps[:count]))) in self.state:
                    return f"_state[{self.state.index(key)}]{''.join(steps[count:])}"
            return chain[0]

        return FROM_SELF.sub(replaced, expression)


def _names(paths: Sequence[str]) -> list[str]:
    """A different one for each, which both Python and a schema take."""
    names: list[str] = []
    for path in paths:
        name = re.sub(r"\W+", "_", path, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() else f"value_{name}"
        while name in (*names, "torch", "types") or keyword.iskeyword(name):
            name += "_"
        names.append(name)
    return names
