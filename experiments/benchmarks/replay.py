"""Shows that a change to the draft leaves the source that it writes as it was.

python experiments/benchmarks/replay.py record /tmp/golden KernelBench/level[12]/*.py    # before the change
python experiments/benchmarks/replay.py check /tmp/golden                                # after it

For each operator, NAME.json holds its graphs and NAME.expected its drafts. Only reading a graph needs torch.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from kernelopt.draft.policy import Style
from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import NoDraft
from kernelopt.records.operator import Description, Operator, Rules, Source, digest
from kernelopt.targets.catalog import find_target

TARGETS = ("910b", "h100")
STYLES = {
    "default": Style(),
    "looping rows": Style(whole_rows=False),
    "halved once": Style(halvings=1),
    "halved 4 times": Style(halvings=4),
}
MATMUL_STYLES = {"packed": Style(packed=True), "library": Style("library"), "apart": Style("apart")}
MATMUL_STYLES |= {
    "descriptors": Style(descriptors=True),
    "few rows": Style(few_rows=True),
    "blocks": Style(blocks=True),
}
MATMUL_WORDS = ("mm", "mv", "dot", "matmul", "linear", "convolution", "attention")
OPERATOR = TypeAdapter(Operator)


def read(path: Path) -> str:
    """What the draft needs to know of an operator file, as JSON."""
    from kernelopt.worker.reference.describe import Reader

    text = path.read_text()
    described = Reader().describe(Source(str(path.absolute()), text), Rules(), True)
    operator = Operator(Source(path.name, text), Description((), described.graphs, described.untraced, ()))
    return json.dumps(asdict(operator), separators=(",", ":")) + "\n"


def drafts(stored: str) -> str:
    """The default draft for each target in full, and a digest of each other one."""
    operator = OPERATOR.validate_python(json.loads(stored))
    return "\n".join(line for target in TARGETS for line in _drafts_for(operator, target))


def _drafts_for(operator: Operator, target: str) -> Iterator[str]:
    variants = [(name, style, Rules()) for name, style in STYLES.items()]
    if any(node.op.endswith(MATMUL_WORDS) for graph in operator.description.graphs for node in graph.nodes):
        variants += [(name, style, Rules()) for name, style in MATMUL_STYLES.items()]
        variants += [("tf32", Style(), Rules("tf32")), ("library, ieee", Style("library"), Rules("ieee"))]
    proposers: dict[Rules, DraftProposer] = {}
    for name, style, rules in reversed(variants):
        try:
            if rules not in proposers:
                proposers[rules] = DraftProposer(operator, find_target(target), rules)
            draft = proposers[rules].variant(style)
            if isinstance(draft, NoDraft):
                raise draft
        except NoDraft as reason:
            yield f"# {target}, {name}: no draft: {reason}"
            continue
        yield f"# {target}, {name}: {digest(draft.source)} {draft.summary}"
        if name == "default":
            yield draft.source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("operators", nargs="*", type=Path, help="files whose graphs are read anew")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for path in options.operators:
        (options.folder / f"{path.stem}.json").write_text(read(path))
    stored, changed = sorted(options.folder.glob("*.json")), 0
    for path in stored:
        expected, actual = path.with_suffix(".expected"), drafts(path.read_text())
        if options.action == "record":
            expected.write_text(actual)
        elif actual != expected.read_text():
            changed += 1
            path.with_suffix(".actual").write_text(actual)
            print(f"diff {expected} {path.with_suffix('.actual')}")
    print(f"{len(stored)} operators, {changed} changed")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
