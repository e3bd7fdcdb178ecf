"""One model round: choose a parent, write the prompt, read the reply."""

from collections.abc import Callable, Sequence

from kernelopt.errors import Fault
from kernelopt.gate.gate import Gate
from kernelopt.llm.client import Client
from kernelopt.llm.prompts import Prompts
from kernelopt.llm.replies import source_of, summary_of
from kernelopt.records.rounds import Completion, Exchange, Precedent, Proposal, Round, best_of
from kernelopt.records.verdict import Verdict

_MOST_REPAIRS = 3


class ModelProposer:
    def __init__(
        self,
        client: Client,
        prompts: Prompts,
        gate: Gate,
        recall: Callable[[Verdict | None], list[Precedent]],
    ) -> None:
        self._client, self._prompts, self._gate, self._recall = client, prompts, gate, recall

    def propose(self, rounds: Sequence[Round]) -> Proposal:
        parent = choose_parent(rounds)
        precedents = self._recall(parent.verdict if parent else None)
        gate = self._gate
        context = {
            "operator": gate.operator,
            "target": gate.target,
            "evidence": gate.backend.evidence,
            "rules": gate.rules,
            "floors_us": gate.floors_us,
            "parent": parent,
            "rounds": rounds,
            "precedents": precedents,
        }
        task = "convert" if parent is None else "optimise" if parent.verdict.passed else "repair"
        system, user = self._prompts.render("system", **context), self._prompts.render(task, **context)
        completion = self._client.complete(system, user)
        exchange = Exchange(
            model=self._client.model,
            prompt=f"{system}\n\n{user}",
            reply=completion.text,
            prompt_tokens=completion.prompt_tokens,
            reply_tokens=completion.reply_tokens,
            cost_usd=completion.cost_usd,
            shown=tuple(each.round for each in precedents),
        )
        try:
            source, problem = _new_source(completion, parent, rounds), ""
        except Fault as fault:
            source, problem = "", str(fault)
        return Proposal(
            "model", summary_of(completion.text), source, parent.id if parent else None, problem, exchange
        )


def choose_parent(rounds: Sequence[Round]) -> Round | None:
    """The latest failure while repairing it is worth a round, and otherwise the best kernel."""
    gated = [each for each in rounds if each.proposal.source]
    best = best_of(rounds)
    if not gated or gated[-1].verdict.passed or (best and gated[-1].proposal.kind not in ("model", "given")):
        return best
    by_id = {each.id: each for each in rounds}
    failures = 0
    link: Round | None = gated[-1]
    while link and not link.verdict.passed:
        failures, link = failures + 1, by_id.get(link.proposal.parent or "")
    return gated[-1] if failures <= _MOST_REPAIRS else best


def _new_source(completion: Completion, parent: Round | None, rounds: Sequence[Round]) -> str:
    if completion.cut_off:
        raise Fault("the reply was cut off at the model's token limit. Reason less, and prefer a patch")
    source = source_of(completion.text, parent.proposal.source if parent else "")
    for earlier in rounds:
        if earlier.proposal.source.strip() == source.strip():
            raise Fault(f"the result is the same file as in round {earlier.number}")
    return source
