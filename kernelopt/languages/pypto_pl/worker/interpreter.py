"""Runs PyPTO's IR on the CPU, as its passes leave it once every operation is on tiles.

`pypto.debug.torch_codegen` cannot judge a kernel: it forgets valid shapes, pads a stray load with zeros, and
runs one block of many.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from pypto import ir

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto_pl.worker import rules
from kernelopt.languages.pypto_pl.worker.memory import GlobalMemory, region_of
from kernelopt.languages.pypto_pl.worker.tiles import INSTRUCTIONS, Kind, Shape, Tile, Unsupported, poison
from kernelopt.records.target import Target

Values = dict[int, Any]
"""By the number of their variable."""

_DTYPES = {"fp16": "float16", "fp32": "float32", "index": "int64"}
_SCALARS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "Neg", "Abs", "Xor")},
    **{name: getattr(operator, name.lower()) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")},
    # These become C++, which rounds towards zero.
    "FloorDiv": lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1),
    "FloorMod": lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1),
    "FloatDiv": operator.truediv,
    "Min": min,
    "Max": max,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": operator.not_,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "BitNot": operator.invert,
    "BitShiftLeft": operator.lshift,
    "BitShiftRight": operator.rshift,
}
_MOST_BLOCKS = 128
_ONE_BLOCK = {"get_block_idx": 0, "get_block_num": 1}
_WITHOUT_EFFECT = {"bar_v", "bar_m", "bar_all", "fence", "cacheinvalid", "sync_src", "sync_dst"}


class KernelFault(CandidateError):
    def __init__(self, message: str, span: Any) -> None:
        super().__init__(message)
        self.span = {"filename": span.filename, "line": span.begin_line}


class IrInterpreter:
    def __init__(self, program: Any, target: Target) -> None:
        self._functions = {function.name: function for function in program.functions.values()}
        self._target, self._memory = target, GlobalMemory()
        names = ("available_aiv_count", "available_cluster_count")
        self._numbers = dict(zip(names, self.cores(), strict=True)) | _ONE_BLOCK
        self.repeated_lines: set[int] = set()

    def run(self, name: str, arguments: Sequence[Any]) -> Any:
        function = self._functions[name]
        bound = list(zip(function.params, arguments, strict=True))
        values = {parameter.unique_id: value for parameter, value in bound}
        for parameter, value in bound:
            for size, actual in zip(getattr(parameter.type, "shape", ()), _shape_of(value), strict=False):
                if isinstance(size, ir.Var):
                    values.setdefault(size.unique_id, actual)
        results = self._execute(function.body, values)
        return results[0] if len(results) == 1 else results

    def cores(self) -> tuple[int, int]:
        """Vector and cube cores. They are few, so that loops repeat at small shapes."""
        return 6, 3

    def trips(self, steps: range, carries_numbers: bool) -> Iterator[int]:
        """The iterations of a loop to run."""
        return iter(steps)

    def blocks(self, count: int) -> Iterator[int]:
        return iter(range(count))

    def instruction(self, name: str, kind: Any, operands: list[Any], options: dict[str, Any]) -> Any:
        if name not in INSTRUCTIONS:
            raise Unsupported(f"pl.tile.{name}")
        return INSTRUCTIONS[name](kind, *operands, **options)

    def allocate(self, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        return poison(shape, dtype)

    def _execute(self, statement: Any, values: Values) -> tuple[Any, ...]:
        """Gives what it yields or returns."""
        match type(statement).__name__:
            case "SeqStmts":
                results = [self._execute(inner, values) for inner in statement.stmts]
                return results[-1] if results else ()
            case "AssignStmt":
                variable = statement.var
                values[variable.unique_id] = self._evaluate(statement.value, values, variable.type)
            case "EvalStmt":
                self._evaluate(statement.expr, values)
            case "YieldStmt" | "ReturnStmt":
                return tuple(self._evaluate(node, values) for node in statement.value)
            case "IfStmt":
                taken = self._evaluate(statement.condition, values)
                if branch := statement.then_body if taken else statement.else_body:
                    _bind(statement.return_vars, self._execute(branch, values), values)
            case "ForStmt" | "WhileStmt":
                self._loop(statement, values)
            case "RuntimeScopeStmt" if not statement.manual:
                return self._execute(statement.body, values)
            case other:
                raise Unsupported(f"a {other}")
        return ()

    def _loop(self, loop: Any, values: Values) -> None:
        carried = tuple(self._evaluate(variable.initValue, values) for variable in loop.iter_args)
        _bind(loop.iter_args, carried, values)
        if isinstance(loop, ir.WhileStmt):
            while self._evaluate(loop.condition, values):
                _bind(loop.iter_args, carried := self._execute(loop.body, values), values)
        else:
            steps = range(*(self._evaluate(bound, values) for bound in (loop.start, loop.stop, loop.step)))
            if len(steps) > 1:
                self.repeated_lines.add(loop.span.begin_line)
            with self._memory.parallel() if loop.kind.name == "Parallel" else nullcontext() as parallel:
                for step in self.trips(steps, any(isinstance(value, int | float) for value in carried)):
                    if parallel:
                        parallel.iteration = steps.index(step)
                    values[loop.loop_var.unique_id] = step
                    _bind(loop.iter_args, carried := self._execute(loop.body, values), values)
        _bind(loop.return_vars, carried, values)

    def _evaluate(self, node: Any, values: Values, declared: Any = None) -> Any:
        match name := type(node).__name__:
            case "Var" | "IterArg":
                if node.unique_id not in values:
                    raise Unsupported(f"the size {node.name_hint}, which is known only to the runtime")
                return values[node.unique_id]
            case "ConstInt" | "ConstFloat" | "ConstBool":
                return node.value
            case "MakeTuple":
                return tuple(self._evaluate(element, values) for element in node.elements)
            case "TupleGetItemExpr":
                return self._evaluate(node.tuple, values)[node.index]
            case "Cast":
                number = self._evaluate(node.operand, values)
                return float(number) if node.type.dtype.is_float() else int(number)
            case "Call":
                return self._call(node, values, declared or node.type)
            case _ if name in _SCALARS:
                parts = (node.operand,) if isinstance(node, ir.UnaryExpr) else (node.left, node.right)
                return _SCALARS[name](*(self._evaluate(part, values) for part in parts))
        raise Unsupported("tasks that are submitted by hand" if name == "Submit" else f"a scalar {name}")

    def _call(self, call: Any, values: Values, result: Any) -> Any:
        operands = [self._evaluate(argument, values) for argument in call.args]
        if isinstance(call.op, ir.GlobalVar):
            return self._dispatch(call, operands, values)
        family, _, name = call.op.name.partition(".")
        try:
            kind = self._kind(result, values) if isinstance(result, ir.TileType) else None
            if name in self._numbers:
                return self._numbers[name]
            if family == "tensor":
                return self._on_tensor(name, operands, dict(call.kwargs))
            if family == "system" and name in _WITHOUT_EFFECT:
                return None
            if family != "tile":
                raise Unsupported(f"pl.{call.op.name}")
            if kind and name == "load":
                if _in_ub(result):
                    rules.check_load(kind)
                return self._load(kind, *operands)
            if name == "store":
                return self._store(call, *operands)
            rules.check_operands(name, operands, self._target)
            return self.instruction(name, kind, operands, dict(call.kwargs))
        except ValueError as error:
            raise KernelFault(f"{call.op.name}: {error}", call.span) from None
        except (TypeError, RuntimeError) as error:
            raise Unsupported(f"this form of pl.{call.op.name} ({error})") from None

    def _dispatch(self, call: Any, operands: list[Any], values: Values) -> Any:
        name = call.op.name
        count = {**self._functions[name].attrs, **call.attrs}.get("core_num")
        if count is None:
            return self.run(name, operands)
        blocks, result = count if isinstance(count, int) else self._evaluate(count, values), None
        if blocks < 1:
            raise KernelFault(f"pl.spmd needs a block, and gets {blocks}", call.span)
        with self._memory.parallel() as parallel:
            for parallel.iteration in self.blocks(blocks):
                self._numbers |= {"get_block_idx": parallel.iteration, "get_block_num": blocks}
                result = self.run(name, operands)
        self._numbers |= _ONE_BLOCK
        return result

    def _kind(self, tile: Any, values: Values) -> Kind:
        shape = tuple(self._evaluate(size, values) for size in tile.shape)
        valid = tuple(self._evaluate(size, values) for size in tile.get_effective_tile_view().valid_shape)
        if not all(0 <= size <= most for size, most in zip(valid, shape, strict=False)):
            raise ValueError(f"the valid shape {list(valid)} does not fit a tile of {list(shape)}")
        return Kind(shape, _dtype(tile.dtype), valid or shape)

    def _load(self, kind: Kind, tensor: torch.Tensor, offsets: Shape, shape: Shape, valid: Shape) -> Any:
        rules.check_transfer(valid, kind.valid)
        region = self._memory.load(tensor, offsets, valid)
        return Tile(region, kind.valid) if region.is_meta else kind.holding(region.reshape(kind.valid))

    def _store(
        self, call: Any, tile: Tile, offsets: Shape, tensor: torch.Tensor, sizes: Shape = ()
    ) -> torch.Tensor:
        values = tile.inside
        if _in_ub(call.args[0].type):
            rules.check_store(tile, tensor)
            # Only the cube's stores convert.
            values = values.view(tensor.dtype)
        sizes = sizes if sizes and tensor.dim() > 2 else tile.valid
        rules.check_transfer(sizes, tile.valid)
        self._memory.store(tensor, offsets, sizes, values, bool(call.kwargs.get("atomic")))
        return tensor

    def _on_tensor(self, name: str, operands: list[Any], options: dict[str, Any]) -> Any:
        match name, operands:
            case "dim", [tensor, axis]:
                return tensor.shape[axis]
            case "create", [shape] if options["layout"].name == "ND":
                tensor = self.allocate(shape, _dtype(options["dtype"]))
                return tensor if options.get("init_value") is None else tensor.fill_(options["init_value"])
            case "reshape", [tensor, shape]:
                return tensor.view(shape)
            case "slice", [tensor, shape, offsets]:
                return region_of(tensor, offsets, shape, "slice")
            case "read", [tensor, index]:
                return self._memory.load(tensor, index, (1,) * len(index)).item()
            case "write", [tensor, index, value]:
                self._memory.store(tensor, index, (1,) * len(index), torch.tensor(value))
                return tensor
        raise Unsupported(f"this form of pl.tensor.{name}")


class DryRun(IrInterpreter):
    """Follows the first and the last iteration of every loop on meta tensors, so any shape is quick."""

    def cores(self) -> tuple[int, int]:
        return self._target.cores, self._target.cube_cores

    def trips(self, steps: range, carries_numbers: bool) -> Iterator[int]:
        # A number that is carried along would be wrong in the last iteration.
        if carries_numbers and len(steps) > 2:
            raise Unsupported("a loop that carries a number")
        return iter(dict.fromkeys((*steps[:1], *steps[-1:])))

    def blocks(self, count: int) -> Iterator[int]:
        # Where blocks take tiles in turn, any of them may get the last.
        return super().blocks(count) if count <= _MOST_BLOCKS else self.trips(range(count), False)

    def instruction(self, name: str, kind: Any, operands: list[Any], options: dict[str, Any]) -> Any:
        if not kind:
            raise Unsupported("a number that depends on data")
        return Tile(self.allocate(kind.shape, kind.dtype), kind.valid)

    def allocate(self, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device="meta")


def _bind(variables: Sequence[Any], results: Sequence[Any], values: Values) -> None:
    values.update((variable.unique_id, result) for variable, result in zip(variables, results, strict=False))


def _in_ub(tile: Any) -> bool:
    return bool(tile.memory_space == ir.MemorySpace.Vec)


def _shape_of(value: Any) -> Sequence[int]:
    return value.shape if isinstance(value, torch.Tensor) else ()


def _dtype(dtype: Any) -> torch.dtype:
    torch_dtype = getattr(torch, _DTYPES.get(str(dtype), str(dtype)), None)
    if not isinstance(torch_dtype, torch.dtype):
        raise Unsupported(f"the type {dtype}")
    return torch_dtype
