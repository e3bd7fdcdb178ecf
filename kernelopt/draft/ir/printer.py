"""Both forms of the IR as text, for people. Nothing reads it back."""

from kernelopt.draft.ir import kernel as terms
from kernelopt.draft.ir import tensor
from kernelopt.draft.ir.graph import Assumptions, TensorGraph
from kernelopt.draft.ir.kernel import Axis, FusedKernel, IndirectIndex, Term
from kernelopt.draft.ir.ops import Arg, Body, Op, OpCall
from kernelopt.draft.ir.poly import Formula, Poly, Slot, Variable, poly
from kernelopt.draft.ir.tensor import Bound, SizePower, Value
from kernelopt.draft.text import Names, indent, tidy
from kernelopt.records.graph import Scalar

_INFIX = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.GT: ">", Op.LT: "<"}
# A line is padded to this before its type.
_TYPE_COLUMN = 52


class Printer:
    """A value or a size keeps its name from one stage to the next."""

    def __init__(self) -> None:
        self._names = Names()
        self._known: dict[Value | Variable, str] = {}
        self._terms: dict[Term, str] = {}

    def name(self, thing: Value | Variable) -> str:
        if thing not in self._known:
            self._known[thing] = self._names.fresh(thing.name)
        return self._known[thing]

    def sizes(self) -> list[str]:
        """Those that have been printed, with their values at the operator's real shape."""
        variables = [thing for thing in self._known if isinstance(thing, Variable)]
        return [f"{self.name(size)} = {size.hint}" for size in variables if not terms.axes_of(poly(size))]

    def graph(self, graph: TensorGraph) -> list[str]:
        values, lines = graph.values(), []
        # A value that a pass has removed leaves its name to the one that takes its place.
        for gone in {thing for thing in self._known if isinstance(thing, Value)} - set(values):
            del self._known[gone]
        self._names = Names(self._known.values())
        for value in values:
            line = f"{self.name(value)} = {self._definition(value)}"
            lines.append(f"{line:<{_TYPE_COLUMN}}  : {value.dtype}{self.text(value.shape)}")
        lines += [f"update {path} = {self.name(value)}" for path, value in graph.updates.items()]
        return [*lines, f"return {', '.join(map(self.name, graph.outputs))}"]

    def kernel(self, kernel: FusedKernel) -> list[str]:
        self._terms, local = {}, Names()
        self._known |= {axis: f"a{number}" for number, axis in enumerate(kernel.all_axes)}
        free = [axis for axis in kernel.axes if axis not in kernel.reduced]
        header = f"for {self._ranges(free)}" if free else "once"
        if kernel.reduced:
            header += f", across {self._ranges([axis for axis in kernel.axes if axis in kernel.reduced])}"
        lines = []
        for term in kernel.terms:
            if isinstance(term, terms.StoreTerm):
                sign = "+=" if term.adds else "="
                lines.append(f"store {self._access(term)} {sign} {self.text(term.operands[0])}")
            else:
                self._terms[term] = local.fresh(self.name(term.value))
                lines.append(f"{self._terms[term]} = {self._computation(term)}")
        return [f"{header}:", *indent(lines)]

    def text(self, item: object) -> str:
        match item:
            case Value():
                return self.name(item)
            case Term():
                return self._terms[item]
            case Poly():
                return tidy(item.code(self._variable))
            case Bound(index, limit, low):
                below = f"{self.text(index)} < {self.text(limit)}" if limit else self.text(index)
                return f"0 <= {below}" if low else below
            case SizePower(size, exponent):
                return f"({self.text(size)}) ** {exponent}"
            case Scalar(path):
                return path
            case tuple() | list():
                return f"[{', '.join(map(self.text, item))}]"
            case dict():
                return f"{{{', '.join(f'{key}: {self.text(held)}' for key, held in item.items())}}}"
        return str(item)

    def _variable(self, variable: Variable) -> str:
        if isinstance(variable, Slot):
            return f"i{variable.position}"
        if isinstance(variable, IndirectIndex):
            return self._terms[variable.term]
        if isinstance(variable, Formula):
            moves = any(isinstance(leaf, Slot | Axis) for leaf in poly(variable).leaves)
            if moves or not variable.name:
                return f"({variable.code(self.text)})"
        return self.name(variable)

    def _definition(self, value: Value) -> str:
        match value:
            case tensor.Placeholder(path=path):
                return f"input {path}"
            case tensor.TemplateCall(code=code, template=template):
                return f"template {template}({''.join(map(self.text, code))})"
            case tensor.Extern(code=code):
                return f"host {''.join(map(self.text, code))}"
            case tensor.Packed(operands=(source,)):
                return f"pack({self.text(source)})"
            case tensor.Pointwise():
                return self._body(value.body, list(map(self.text, value.operands)))
            case tensor.Reindex(operand=operand, indices=indices, bounds=bounds, fill=fill):
                return self.name(operand) + self.text(indices) + self._guarded(bounds, fill)
            case tensor.Scatter(base=base, indices=indices, source=source, adds=adds):
                return (
                    f"{self.name(base)} with {self.text(indices)} {'+=' if adds else '='} {self.name(source)}"
                )
        arguments = list(map(self.name, tensor.operands_of(value)))
        for key, held in tensor.attributes_of(value).items():
            unset = held is None or held is False
            if not (unset or key == "operands" or isinstance(held, Value | Assumptions)):
                arguments.append(f"{key}={self.text(held)}")
        return f"{type(value).__name__}({', '.join(arguments)})"

    def _computation(self, term: Term) -> str:
        operands = list(map(self.text, term.operands))
        match term:
            case terms.LoadTerm():
                return f"load {self._access(term)}{f' else {self.text(term.other)}' if term.bounds else ''}"
            case terms.IotaTerm():
                return self.text(term.index)
            case terms.PointwiseTerm():
                return self._body(term.value.body, operands)
            case terms.SelectTerm():
                return operands[0] + self._guarded(term.bounds, term.operands[1])
            case terms.LogTotalTerm():
                kind = "log_total"
            case terms.DotTerm():
                kind = "softmax_dot" if term.value.softmax else "dot"
            case terms.ReduceTerm() if term.value.gives_index:
                kind = f"arg{term.value.kind}"
            case _:
                kind = str(tensor.attributes_of(term.value)["kind"])
        over = f" over {self._ranges(term.inner)}" if isinstance(term, terms.LoopTerm) else ""
        return f"{kind}({', '.join(operands)}){over}"

    def _body(self, body: Body, operands: list[str]) -> str:
        def written(part: Body) -> str:
            if not isinstance(part, OpCall):
                return operands[part.position] if isinstance(part, Arg) else str(part)
            arguments = [f"({written(argument)})" for argument in part.arguments]
            if part.op in _INFIX:
                return f" {_INFIX[part.op]} ".join(arguments)
            # `and` and `or` are not names.
            name = f"bit{part.op.name}" if part.op in (Op.AND, Op.OR) else part.op.name
            return f"{name.lower()}({', '.join(arguments)})"

        return f"copy({operands[0]})" if isinstance(body, Arg) else tidy(written(body))

    def _access(self, term: terms.IndexedTerm) -> str:
        condition = f" if {' and '.join(map(self.text, term.bounds))}" if term.bounds else ""
        return f"{self.name(term.value)}[{self.text(term.index)}]{condition}"

    def _guarded(self, bounds: tuple[Bound, ...], fill: object) -> str:
        return f" if {' and '.join(map(self.text, bounds))} else {self.text(fill)}" if bounds else ""

    def _ranges(self, axes: list[Axis]) -> str:
        return ", ".join(f"{self.name(axis)} < {self.text(axis.size)}" for axis in axes)
