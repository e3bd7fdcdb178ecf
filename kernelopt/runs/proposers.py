"""Where a run's candidates come from: earlier runs, the user, the draft and the model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import BadInput, NoDraft, TooLarge, WholeNetwork
from kernelopt.gate.gate import Gate
from kernelopt.gate.guard import unguarded
from kernelopt.history.earlier import best_of_graph, previous_best
from kernelopt.history.journal import SqlJournal
from kernelopt.languages.registry import find_language
from kernelopt.llm.client import Client
from kernelopt.llm.file_provider import FileProvider
from kernelopt.llm.prompt_builder import PromptBuilder
from kernelopt.llm.proposer import ModelProposer
from kernelopt.loop.loop import Model, Proposer
from kernelopt.operators.files import read_source
from kernelopt.records.graph import MOST_NODES
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.space import freeze_choices
from kernelopt.settings import Settings


@dataclass(frozen=True)
class ListProposer:
    """Proposes kernels that exist already, each once."""

    proposals: Sequence[Proposal]

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        gated = {round_.proposal.source for round_ in rounds}
        return next((proposal for proposal in self.proposals if proposal.source not in gated), None)


def has_draft(settings: Settings) -> bool:
    return find_language(settings.rules.language).has_draft


def carried_kernel(gate: Gate, journal: SqlJournal) -> ListProposer | None:
    """Proposes the best kernel of earlier runs as the first round. None if there is no such kernel."""
    backend, rules = gate.backend, str(gate.rules)
    best = previous_best(
        journal.database, gate.operator, gate.target.name, rules, backend.evidence, backend.time_model
    )
    if not best:
        return None
    summary = f"the best so far, from round {best.number} of run {best.run[:8]}"
    source = freeze_choices(best.proposal.source, best.verdict.choices)
    return ListProposer([] if journal.rounds() else [Proposal("carried", summary, source, best.id)])


def solved_kernel(gate: Gate, journal: SqlJournal) -> ListProposer | None:
    """As `carried_kernel`, but from a finished run of the same graph, at any shapes."""
    if not (best := next(_for_this_graph(gate, journal), None)):
        return None
    return carried_kernel(gate, journal) or _offered(best)


def _relatives_kernel(gate: Gate, journal: SqlJournal) -> ListProposer | None:
    """What a model has won for the same graph at other shapes. No draft would find it."""
    for best in _for_this_graph(gate, journal):
        earlier = SqlJournal(journal.database, best.run)
        run, by_id = earlier.stored(), {round_.id: round_ for round_ in earlier.rounds()}
        tuned_from = by_id.get(best.proposal.parent or "", best) if best.proposal.kind == "tuned" else best
        if run and run.cases != list(gate.operator.uses) and tuned_from.proposal.kind == "model":
            return _offered(best)
    return None


def _for_this_graph(gate: Gate, journal: SqlJournal) -> Iterator[Round]:
    """The best rounds of finished runs whose domains hold this operator's cases, the latest first."""
    operator = gate.operator
    known = best_of_graph(
        journal.database, operator, gate.target.name, str(gate.rules), gate.backend.evidence
    )
    shapes = [tuple(tensor.shape for tensor in case.inputs) for case in operator.cases]
    return (each for each in known if each.verdict.domain and all(map(each.verdict.domain.takes, shapes)))


def _offered(best: Round) -> ListProposer:
    summary = f"the best for this graph, from round {best.number} of run {best.run[:8]}"
    source = freeze_choices(best.proposal.source, best.verdict.choices)
    return ListProposer([Proposal("carried", summary, source, best.id)])


def starters_for(
    gate: Gate,
    settings: Settings,
    journal: SqlJournal,
    progress: Progress,
    carry: bool,
    networks: bool = True,
) -> list[Proposer]:
    """What is gated before the model is asked: the previous best, then the user's kernel or the drafts."""
    carried = carried_kernel(gate, journal) if carry else None
    relative = _relatives_kernel(gate, journal) if carry and not journal.rounds() else None
    starters: list[Proposer] = [each for each in (carried, relative) if each]
    if path := settings.start_from:
        gate.import_folders.insert(0, path.absolute().parent)
        if not any(round_.proposal.kind == "given" for round_ in journal.rounds()):
            source = unguarded(read_source(path, "kernel file"))
            starters.append(ListProposer([Proposal("given", f"your kernel, {path.name}", source)]))
    elif settings.draft and has_draft(settings):
        try:
            starters.append(DraftProposer(gate.operator, gate.target, gate.rules))
        except NoDraft as reason:
            if not networks and _is_a_network(gate, reason):
                raise WholeNetwork(f"{gate.operator.source} is too large for one draft") from None
            if not (carried or settings.has_model_rounds):
                raise BadInput(
                    f"{gate.operator.source}: {reason}. Name a model with --model to have the kernel written"
                ) from None
            progress.say(f"No draft: {reason}." + ("" if carried else " The model starts from scratch."))
    return starters


def _is_a_network(gate: Gate, reason: NoDraft) -> bool:
    cases = gate.operator.cases
    too_large = isinstance(reason, TooLarge) or any(len(case.calls) > MOST_NODES for case in cases)
    return too_large and bool(cases[0].weights)


def model_for(
    gate: Gate, settings: Settings, journal: SqlJournal, progress: Progress, client: Client | None
) -> Model | None:
    """None if the run has no model rounds. With no `client`, the model is answered through files."""
    if not settings.has_model_rounds:
        return None
    provider = client or FileProvider(str(settings.model), gate.operator, gate.target)
    builder = PromptBuilder(gate, settings, journal, _triton_hint(gate, settings))
    return ModelProposer(provider, journal, builder, settings.parallel, progress)


def _triton_hint(gate: Gate, settings: Settings) -> str:
    """The Triton draft, as a model's guide for a language that has no draft."""
    if settings.wants_draft and not has_draft(settings):
        with suppress(NoDraft):
            if draft := DraftProposer(gate.operator, gate.target, gate.rules).propose([]):
                return draft.source
    return ""
