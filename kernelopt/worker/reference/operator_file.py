"""An operator file, loaded for one device."""

import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.records.execution import OPERATOR_MODULE
from kernelopt.records.operator import Rules, Source, shrunk
from kernelopt.runtime.dropouts import DROPOUTS
from kernelopt.worker.calling import as_arguments, invoke
from kernelopt.worker.devices import on_device
from kernelopt.worker.recipes import Recipes, values_on_demand
from kernelopt.worker.reference.case_files import json_cases, saved_case
from kernelopt.worker.source import explain, import_source
from kernelopt.worker.trees import by_path, map_leaves

# The first that a file has gives its cases.
_INPUT_MAKERS = ["get_input_groups", "get_inputs_dyn_list", "get_inputs"]
_MOST_CASES = 1000


class OperatorFile:
    def __init__(self, source: Source, device: torch.device, rules: Rules) -> None:
        self.source, self.path, self.device, self.rules = source, Path(source.path), device, rules
        self._trained: list[str] = []
        """The parameters that the last model was built to have gradients for."""
        self.dropouts = 0
        """How often one would have dropped something."""
        self.has_dropped = False
        """With `--grad`, dropout stays on."""
        self.recipes = Recipes()
        for name in DROPOUTS:
            stand_in = self._no_alpha_dropout if "alpha" in name else self._no_dropout
            setattr(torch.nn.functional, name, stand_in)
        if rules.grad:
            vars(torch.nn.functional)["dropout"] = self._fused_dropout
        # A file may draw its sizes at random, and every worker has to see the same ones.
        random.seed(0)
        np.random.seed(0)
        self._module: Any = None
        with self.running("importing it"), self.recipes if device.type == "meta" else nullcontext():
            self._module = import_source(source.text, self.path, OPERATOR_MODULE)
        model = getattr(self._module, "Model", None)
        if not (isinstance(model, type) and issubclass(model, torch.nn.Module)):
            raise BadInput(
                f"{self.path} defines no class Model(torch.nn.Module). "
                f"For a plain function, give {self.path.name}:FUNCTION and --input"
            )

    @contextmanager
    def running(self, what: str, default: bool = True) -> Iterator[None]:
        """With `default`, tensors that name no device are made on the file's."""
        # A worker may hold the file twice, and objects have to be of this one's classes.
        sys.modules[OPERATOR_MODULE] = self._module
        try:
            with torch.no_grad(), on_device(self.device, default):
                yield
        except BadInput:
            raise
        except torch.OutOfMemoryError as error:
            raise EnvironmentTrouble(
                f"{self.path}: the device has too little free memory to check it. {str(error)[:200]}"
            ) from None
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the user's file raises
            raise BadInput(
                f"{self.path}: {what} raised {explain(error, self.path, self.source.text)}"
            ) from None

    def constructor_arguments(self, shrink: int = 1) -> list[Any]:
        with self.running("get_init_inputs()"):
            given: Any = getattr(self._module, "get_init_inputs", list)()
            arguments = self._arguments(self._module.Model.__init__, given or [], "get_init_inputs()")
        return list(map_leaves(lambda leaf: shrunk(leaf, shrink) if type(leaf) is int else leaf, arguments))

    def build(self, arguments: list[Any]) -> torch.nn.Module:
        with self.running("Model(*get_init_inputs())"), values_on_demand(self.device):
            model: torch.nn.Module = invoke(self._module.Model, arguments).to(self.device)
        parameters = model.named_parameters(remove_duplicate=False)
        self._trained = [name for name, parameter in parameters if parameter.requires_grad]
        return model.requires_grad_(False).eval() if self.rules.eval else model.requires_grad_(False)

    def read_cases(self) -> list[list[Any]]:
        """The arguments of each case. `recipes` can then make their meta tensors for real."""
        forward, beside = self._module.Model.forward, self.path.with_suffix(".json")
        makers = ["get_inputs"] if self.source.generated else _INPUT_MAKERS
        maker = next((name for name in makers if hasattr(self._module, name)), "")
        cases: list[list[Any]] = []
        # Otherwise a cast would lose `requires_grad`.
        marks = torch.enable_grad() if self.rules.grad else nullcontext()
        with self.running(f"{maker}()" if maker else "reading its cases"), self.recipes, marks:
            if maker:
                made = getattr(self._module, maker)()
                groups = [made] if maker == "get_inputs" else self._as_list(made, f"{maker}()")
                cases = [self._arguments(forward, group, f"{maker}()") for group in groups]
            elif beside.is_file():
                cases = json_cases(beside, forward)
        template = cases[0] if cases else []
        cases = [case for case in cases if case or not self.source.saved]
        cases += [saved_case(Path(path), forward, template) for path in self.source.saved]
        if not cases:
            raise BadInput(
                f"{self.path} has no cases. It needs get_inputs(), get_input_groups() or "
                f"get_inputs_dyn_list(), or {beside.name} beside it, or --input"
            )
        if len(cases) > _MOST_CASES:
            raise BadInput(f"{self.path} has {len(cases):,} cases, and the limit is {_MOST_CASES:,}")
        return cases

    def wanted_gradients(self, case: list[Any], written: Sequence[bool] = ()) -> tuple[str, ...]:
        """The arguments that the file marks, or else all floats that stay as they are. And the parameters."""
        arguments = {path: leaf for path, leaf in by_path({"input": case}).items() if torch.is_tensor(leaf)}
        marked = [path for path, tensor in arguments.items() if tensor.requires_grad]
        changed = set(compress(arguments, written))
        floats = [path for path, each in arguments.items() if each.is_floating_point() and each.itemsize > 1]
        wanted = marked or [path for path in floats if path not in changed]
        return (*wanted, *(f"state[{name!r}]" for name in self._trained))

    @property
    def states_structure(self) -> bool:
        return hasattr(self._module, "make_valid")

    def make_valid(self, inputs: list[Any]) -> None:
        """Lets the file mend the values of a sample, in place."""
        if not self.states_structure:
            return
        # Where only the integers are real, what it makes for them has to be real too.
        device = torch.device("cpu") if self.device.type == "meta" else self.device
        with self.running("make_valid()"), on_device(device):
            if invoke(self._module.make_valid, inputs) is not None:
                raise BadInput(
                    f"{self.path}: make_valid() has to change its tensors in place, and return nothing"
                )

    def dynamic_shapes(self) -> Any:
        """None if the file declares none."""
        with self.running("get_dynamic_shapes()"):
            return getattr(self._module, "get_dynamic_shapes", lambda: None)()

    def _arguments(self, method: Callable[..., Any], made: Any, what: str) -> list[Any]:
        given = made if type(made) is dict else self._as_list(made, what)
        try:
            return as_arguments(method, given, constructor=method is self._module.Model.__init__)
        except (AttributeError, pickle.PicklingError, RecursionError, TypeError) as error:
            raise BadInput(f"{self.path}: what {what} returns cannot be passed on: {error}") from None

    def _as_list(self, value: Any, what: str) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise BadInput(f"{self.path}: {what} must return a list of arguments, not {type(value).__name__}")
        return list(value)

    def _no_dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        # torch.compile would guard on the count, and compile again for every call.
        if input.is_meta and p and training:
            self.dropouts += 1
        return input

    def _no_alpha_dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
    ) -> torch.Tensor:
        return self._no_dropout(input, p, training)

    def _fused_dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        """One operation, as on a device."""
        if not (training and p):
            return input
        self.has_dropped = True
        return torch.native_dropout(input, p, True)[0]
