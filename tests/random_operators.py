"""Seeded random operators, each as the `forward`, `inputs` and `arguments` of `write_operator`."""

import random
import re

import torch
import torch.nn.functional as F

# `v` is the last value, `u` any earlier one, and `d` and `e` are two of v's dimensions.
STEPS = (
    "{v}.tanh()",
    "{v} * 0.5 + 1",
    "{v} + {u}",
    "{v} * {u}",
    "torch.maximum({v}, {u})",
    "{v}.sum({d})",
    "{v}.mean(({d}, {e}), keepdim=True)",
    "{v}.amax({d}, keepdim=True)",
    "{v}.var({d}, keepdim=True, correction=0)",
    "{v}.softmax({d})",
    "{v}.cumsum({d})",
    "{v}.transpose({d}, {e})",
    "{v}.flip({d})",
    "{v}.unsqueeze({d})",
    "{v}.flatten({d})",
    "{v}[..., ::2]",
    "{v}.select({d}, -1)",
    "torch.cat([{v}, {u}], {d})",
    "F.pad({v}, (1, 2), value=0.5)",
    "F.avg_pool1d({v}, 3, 2, 1)",
    "F.max_pool2d({v}, 3, 1, 1)",
    "{v} @ {u}.mT",
    "{v}.mT @ {u}",
)
# What a kernel may get right for its example and wrong for other inputs. `i` is an integer input.
HAZARDS = {
    "extremes": (
        "{v}.max({d}).values",
        "{v}.min({d}, keepdim=True).values",
        "{v}.argmax({d})",
        "torch.minimum({v}, {u})",
        "{v}.clamp(-0.5, 0.5)",
        "{v}.relu()",
    ),
    "sizes": (
        "{v} * 2 if {v}.shape[{d}] < 16 else {v} * 3",
        "{v} + 1 if {v}.shape[{d}] % 2 else {v} - 1",
        "{v} * 2 if {v}.shape[{d}] == {v}.shape[{e}] else -{v}",
        "{v} / {v}.shape[{d}]",
        "{v} * {v}.shape[{d}] ** -0.5",
    ),
    "indices": ("{v}[i]", "{v}.index_select(0, i)"),
    "views": ("{v}.squeeze()", "{v}.squeeze({d})", "{v}[1:]", "{v}[..., :3]", "{v}[..., 1:-1]", "{v}[-2:]"),
    "updates": ("{v}.mul_(2)", "{v}.add_({u})", "{v}.relu_()"),
    "integers": (
        "{v} + i % 3",
        "{v} * (i // 2)",
        "{v} + torch.div(i, -2, rounding_mode='trunc')",
        "{v} % 2",
        "{v} // 2",
    ),
    "casts": (
        "{v}.bfloat16().to({v}.dtype)",
        "({v}.half() * 512).round().to({v}.dtype)",
        "torch.where({v}.abs() < 100, {v} * 4, 0).int()",
        "({v} > 0).to({v}.dtype)",
    ),
}
# A step that jumps would turn a difference in the last bit into a large one, so it follows none that rounds
# in its own way. An update in place counts, because it reaches earlier values.
_ROUNDS = re.compile(r"tanh|sum|mean|var|softmax|avg_pool|@| / |\*\*")
_JUMPS = re.compile(r"argmax|\{v\} (%|//|>)|float16|half|int\(|_\(")


def random_graph(seed):
    """Of STEPS alone, on sizes that all differ."""
    chance = random.Random(seed)
    shape = chance.sample([5, 7, 11, 13], chance.choice([2, 3]))
    return _operator(chance, shape, [STEPS] * 5)


def random_operator(seed, attempt=0):
    """Seeds take turns through the kinds of hazard, and of example: plain, with one row, with equal sizes."""
    chance = random.Random(f"{seed} {attempt}")
    shape = chance.sample([5, 7, 11, 13], chance.choice([2, 3]))
    shape[0] = (shape[0], 1, shape[-1])[seed % 3]
    kinds = list(HAZARDS.values())
    return _operator(
        chance, shape, [kinds[seed % len(kinds)], chance.choice(kinds), STEPS, chance.choice(kinds)]
    )


def _operator(chance, shape, menus):
    """One step from each menu, or from STEPS if none of the menu's fits."""
    values = {"x": torch.randn(shape), "y": torch.randn(shape[chance.randrange(2) :])}
    inputs = {name: f"randn({list(each.shape)})" for name, each in values.items()}
    names = {"torch": torch, "F": F, "i": torch.full(shape[-1:], shape[0] - 1)}
    lines, last, rounded, tries = [], "x", set(), 0
    while len(lines) < len(menus):
        tries += 1
        d, e = (chance.randrange(values[last].dim()) for _ in range(2))
        template, other = (
            chance.choice(menus[len(lines)] if tries < 200 else STEPS),
            chance.choice(list(values)),
        )
        step = template.format(v=last, u=other, d=d, e=e)
        inexact = last in rounded or ("{u}" in template and other in rounded)
        if inexact and _JUMPS.search(template):
            continue
        try:
            result = eval(step, names, values)
        except (RuntimeError, IndexError):
            continue
        if result.numel() > 1:
            values[last := f"v{len(lines)}"], tries = result, 0
            lines.append(f"{last} = {step}")
            if inexact or _ROUNDS.search(template):
                rounded.add(last)
    forward = "\n".join([*lines, f"{last} * 2, {chance.choice(list(values))} + 1"])
    if re.search(r"\bi\b", forward):
        inputs["i"] = f"randint(0, {shape[0]}, {shape[-1:]})"
    return forward, ", ".join(inputs.values()), ", ".join(inputs)
