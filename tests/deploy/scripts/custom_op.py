"""An exported kernel under torch's own tools. Run it under `kernelopt emulate`, with its folder."""

import copy
import sys

import torch
from torch.utils._pytree import tree_map_only

sys.path.insert(0, sys.argv[1])
import kernel
import reference


def built():
    arguments = getattr(reference, "get_init_inputs", list)()
    eager, new = reference.Model(*arguments), kernel.ModelNew(*arguments)
    for weight in eager.parameters():
        weight.data.normal_(0, 0.3)
    new.load_state_dict(eager.state_dict())
    return eager, new


def same(eager, new, inputs, call=None):
    """In its results, and in what it does to its arguments and state."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    got, wanted = (new if call is None else call)(*ours), eager(*theirs)
    tensors = [
        [each for each in torch.utils._pytree.tree_leaves(x) if torch.is_tensor(each)] for x in (ours, theirs)
    ]
    torch.testing.assert_close(
        [got, tensors[0], new.state_dict()], [wanted, tensors[1], eager.state_dict()], rtol=1e-2, atol=1e-2
    )
    return got


def operator_calls(new, inputs):
    calls = []

    class Noting(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", "") == "kernelopt":
                calls.append((target, tree_map_only(torch.Tensor, torch.clone, args)))
            return super().call_function(target, args, kwargs)

    torch.compiler.reset()
    with torch.no_grad():
        torch.compile(new, backend=lambda graph, _: Noting(graph).run, fullgraph=True)(*copy.deepcopy(inputs))
    return calls


def check_all(inputs_at, backend="aot_eager", dynamic=True):
    """Gives the operator's schema."""
    eager, new = built()
    twin = copy.deepcopy(new)
    ((op, values),) = operator_calls(twin, inputs_at(5))
    torch.library.opcheck(op, values)
    with torch.inference_mode():
        same(eager, new, inputs_at(3))
    torch.compiler.reset()
    compiled = torch.compile(new, fullgraph=True, dynamic=dynamic, backend=backend)
    with torch.no_grad():
        same(eager, new, inputs_at(1), compiled)
        same(eager, new, inputs_at(6), compiled)
        with torch.compiler.set_stance("fail_on_recompile"):
            for tokens in (7, 16, 37):
                same(eager, new, inputs_at(tokens), compiled)
    return str(op._schema).partition("(")[2]


def raises(says, call, *inputs):
    try:
        call(*inputs)
    except (kernel.OutsideDomain, RuntimeError) as error:
        assert says in str(error), error
    else:
        raise AssertionError(f"no error that says {says}")


exec(sys.argv[2])
