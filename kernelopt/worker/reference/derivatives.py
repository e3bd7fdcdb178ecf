"""The functions that the draft differentiates in another way than torch does, so that less is saved or moved.

Their operators in `torch.ops.training` only stand in a graph. The draft lowers them, and none ever runs.
"""

import functools
import re
import sys
from contextlib import nullcontext
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.nn import functional
from torch.overrides import TorchFunctionMode

aten, training = torch.ops.aten, torch.ops.training
_LIBRARY = torch.library.Library("training", "FRAGMENT")
_LONGEST_HEAD = 128
# In C++ these take no symbolic sizes, or do not say that they change their statistics.
_NEED_PYTHON = {"matmul", "__matmul__", "linear", "einsum", "batch_norm", "instance_norm", "interpolate"}
# The norms, whose statistics a backward needs, and each derivative that is not better left to the library.
_DECOMPOSED = re.compile(
    r"aten\.(_?native_(layer|group|batch)_norm(_legit(_no_training)?)?"
    r"|(?!.*(pool|upsample|pad|conv|unfold|attention|rrelu|grid)).*_backward(_data)?)\.(default|no_stats)"
)


def _define(schema: str, fake: Any) -> None:
    torch.library.register_fake(f"training::{_LIBRARY.define(schema)}", fake, lib=_LIBRARY)


@functools.cache
def decompositions() -> dict[Any, Any]:
    """It also defines our operators."""
    _define(
        "sum_exp(Tensor self, int dim, bool finite) -> (Tensor, Tensor)",
        lambda x, dim, finite: (x.sum(dim, keepdim=True), x.sum(dim, keepdim=True)),
    )
    _define(
        "keep_mask(Tensor self, float keep) -> Tensor", lambda x, _: x.new_empty(x.shape, dtype=torch.bool)
    )
    _define(
        "attention(Tensor query, Tensor key, Tensor value, bool is_causal, float? scale) -> (Tensor, Tensor)",
        lambda query, key, value, *_: (
            query.new_empty((*query.shape[:-1], value.shape[-1])),
            query.new_empty(query.shape[:-1], dtype=torch.float32),
        ),
    )
    _define(
        "attention_backward(Tensor query, Tensor key, Tensor value, Tensor grad, Tensor log_total, "
        "Tensor row_sum, bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)",
        lambda *given: tuple(each.new_empty(each.shape) for each in given[:3]),
    )
    table = {op: function for op, function in decomposition_table.items() if _DECOMPOSED.fullmatch(str(op))}
    return table | {aten.native_dropout.default: _dropout, aten.slice_backward.default: _slice_backward}


def _slice_backward(
    grad: torch.Tensor, shape: list[Any], dim: int, start: Any, end: Any, step: int
) -> torch.Tensor:
    """Every other element, as for rotary positions, is joined with zeros. A strided store is slow."""
    to_the_end = isinstance(end, int) and end == sys.maxsize
    if step == 2 and start in (0, 1) and to_the_end and shape[dim] % 2 == 0:
        pair = [grad, torch.zeros_like(grad)]
        return torch.stack(pair[::-1] if start else pair, dim % grad.dim() + 1).view(shape)
    return torch.slice_scatter(grad.new_zeros(shape), grad, dim, start, end, step)


def _dropout(x: torch.Tensor, p: float, train: bool) -> tuple[torch.Tensor, torch.Tensor]:
    mask = training.keep_mask(x, 1 - p)
    return x * mask * (1 / (1 - p) if p < 1 else 0.0), mask


class Derivatives(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._log_softmaxes: dict[torch.Tensor, tuple[Any, ...]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        result = getattr(self, f"_{name}")(*args, **(kwargs or {})) if func in _REPLACED else None
        if result is not None:
            return result
        # On meta tensors, the Python dispatcher loses the derivatives of others, such as `where`.
        with enable_python_dispatcher() if name in _NEED_PYTHON else nullcontext():
            return func(*args, **(kwargs or {}))

    # Each gives None for a form that it leaves to torch.

    def _log_softmax(self, input: torch.Tensor, dim: Any = None, dtype: Any = None, **_: Any) -> Any:
        if dim is None or not input.dim():
            return None
        dim, x = dim % input.dim(), input.to(dtype or input.dtype)
        peak, log_total = _LogTotal.apply(wide := x.float(), dim, False)
        result = (wide - peak - log_total).to(x.dtype)
        self._log_softmaxes[result] = wide, dim, peak, log_total
        return result

    def _logsumexp(self, input: torch.Tensor, dim: Any, keepdim: bool = False) -> Any:
        if not (isinstance(dim, int) and input.is_floating_point() and input.dim()):
            return None
        peak, log_total = _LogTotal.apply(input.float(), dim % input.dim(), True)
        result = (peak + log_total).to(input.dtype)
        return result if keepdim else result.squeeze(dim)

    def _gather(self, input: torch.Tensor, dim: int, index: torch.Tensor, **_: Any) -> Any:
        dim %= max(input.dim(), 1)
        if not input.dim() or index.shape != (*input.shape[:dim], 1, *input.shape[dim + 1 :]):
            return None
        wide, along, peak, log_total = self._log_softmaxes.get(input, (None,) * 4)
        if along != dim:
            return _Pick.apply(input, dim, index)
        return (_Pick.apply(wide, dim, index) - peak - log_total).to(input.dtype)

    def _nll_loss(self, input: torch.Tensor, target: torch.Tensor, **options: Any) -> Any:
        if not _has_classes(input, target, options):
            return None
        return _reduced(self._of_targets(input, target, options), target, options).to(input.dtype)

    def _cross_entropy(self, input: torch.Tensor, target: torch.Tensor, **options: Any) -> Any:
        smoothing = options["label_smoothing"]
        if not _has_classes(input, target, options) or (smoothing and options["weight"] is not None):
            return None
        log_probabilities = self._log_softmax(input, 1, torch.float32)
        losses = self._of_targets(log_probabilities, target, options)
        if smoothing:
            wide, _, peak, log_total = self._log_softmaxes[log_probabilities]
            of_all = (peak - wide.mean(1, keepdim=True) + log_total).squeeze(1)
            losses = (1 - smoothing) * losses + smoothing * of_all
        return _reduced(losses, target, options).to(input.dtype)

    def _of_targets(self, log_probabilities: Any, target: torch.Tensor, options: dict[str, Any]) -> Any:
        classes = target.where(target != options["ignore_index"], 0)
        return -self._gather(log_probabilities, 1, classes.unsqueeze(1)).squeeze(1).float()

    def _scaled_dot_product_attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: Any = None,
        enable_gqa: bool = False,
    ) -> Any:
        plain = attn_mask is None and not dropout_p and query.dim() == key.dim() == 4
        # The backward takes one number for each row's divisor, which would lose digits that float32 shows.
        plain = plain and query.element_size() == 2 and query.shape[2] > 1 and key.shape[2] > 1
        if not (plain and key.shape[:-1] == value.shape[:-1] and query.shape[0] == key.shape[0]):
            return None
        if max(query.shape[-1], value.shape[-1]) > _LONGEST_HEAD or not (
            enable_gqa or query.shape[1] == key.shape[1]
        ):
            return None
        return _Attention.apply(query, key, value, is_causal, scale)


_REPLACED = {functional.log_softmax, functional.nll_loss, functional.cross_entropy}
_REPLACED |= {
    getattr(owner, name) for owner in (torch, torch.Tensor) for name in ("log_softmax", "logsumexp", "gather")
}
_REPLACED |= {functional.scaled_dot_product_attention}


def _has_classes(scores: torch.Tensor, target: torch.Tensor, options: dict[str, Any]) -> bool:
    deprecated = options["size_average"] is not None or options["reduce"] is not None
    narrow = scores.dtype != torch.float64
    return narrow and scores.dim() > 1 and target.dim() == scores.dim() - 1 and not deprecated


def _reduced(losses: torch.Tensor, target: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
    counts, weight = target != options["ignore_index"], options["weight"]
    shares = counts.float() if weight is None else weight[target.where(counts, 0)].float().where(counts, 0.0)
    losses = (losses if weight is None else losses * shares).where(counts, 0.0)
    if options["reduction"] == "none":
        return losses
    return losses.sum() if options["reduction"] == "sum" else losses.sum() / shares.sum()


class _LogTotal(torch.autograd.Function):
    """A row's peak, and the logarithm of its sum of exponentials from there. Their sum would lose digits."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, dim: int, finite: bool) -> Any:
        peak, total = training.sum_exp(x, dim, finite)
        context.mark_non_differentiable(peak)
        context.save_for_backward(x, peak, log_total := total.log())
        return peak, log_total

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        x, peak, log_total = context.saved_tensors
        return grads[1] * (x - peak - log_total).exp(), None, None


class _Pick(torch.autograd.Function):
    """One element of each row. As a comparison, its gradient fuses with the rest of the row's."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, dim: int, index: torch.Tensor) -> Any:
        context.index, context.length, context.later = index, x.shape[dim], x.dim() - 1 - dim
        return x.gather(dim, index)

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        places = torch.arange(context.length, device=grads[0].device).view(-1, *[1] * context.later)
        return grads[0].where(places == context.index, 0.0), None, None


class _Attention(torch.autograd.Function):
    """Its backward computes the scores again."""

    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, *options: Any) -> Any:
        attended, log_total = training.attention(query, key, value, *options)
        context.options = options
        context.save_for_backward(query, key, value, attended, log_total)
        return attended

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        *operands, attended, log_total = context.saved_tensors
        row_sum = (grads[0].float() * attended.float()).sum(-1)
        return (
            *training.attention_backward(*operands, grads[0], log_total, row_sum, *context.options),
            None,
            None,
        )
