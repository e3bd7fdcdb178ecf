"""In a batch with a budget, which operator gets the next model round, and which gets none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelopt.gate.site import Site
from kernelopt.history.cards import active_cards
from kernelopt.history.database import Database
from kernelopt.history.earlier import operations_of_job
from kernelopt.history.queue import Entry
from kernelopt.records.operator import digest
from kernelopt.records.rounds import Round, best_of
from kernelopt.records.verdict import FASTER
from kernelopt.settings import Settings

# Model rounds in a row with no gain, over any number of nights.
_STALLED = 6
STALL_NOTE = (
    "It got no further model round, since the last {count} gained nothing. Another model, new software or "
    "a win on a related operator will bring it back."
)


def circumstances_of(database: Database, entry: Entry, settings: Settings, site: Site) -> str:
    """What might make another try end otherwise."""
    operations = operations_of_job(database, entry.fingerprint)
    cards = active_cards(database, site.target.vendor, settings.rules.language)
    wins = [card.id + card.advice for card in cards if card.kind == "gain" and card.is_related_to(operations)]
    return digest(repr((settings.model, sorted(site.versions.items()), sorted(wins))))


@dataclass(frozen=True)
class Standing:
    """A job as its worker found it."""

    idle_before: int
    rounds_before: int
    circumstances: str
    has_a_kernel: bool

    @classmethod
    def of(cls, entry: Entry, rounds: Sequence[Round], circumstances: str) -> "Standing":
        idle = entry.idle_rounds if entry.circumstances == circumstances else 0
        return cls(idle or 0, len(rounds), circumstances, entry.promise is not None)

    @property
    def has_stalled(self) -> bool:
        """An operator with no kernel has nothing to be left with."""
        return self.has_a_kernel and self.idle_before >= _STALLED

    def after(self, rounds: Sequence[Round], share: float | None) -> dict[str, Any]:
        """The job's columns. Each round without a gain halves its promise."""
        idle = self.idle_before
        for at in range(self.rounds_before, len(rounds)):
            if rounds[at].proposal.kind == "model":
                idle = 0 if _gained(rounds[at], best_of(rounds[:at])) else idle + 1
        best = best_of(rounds)
        timing = best.verdict.timing if best else None
        headroom_us = promise = 0.0
        if timing:
            least_us = min([timing.time_us, *timing.baseline_us.values()])
            # A floor that a kernel has beaten says nothing of what is left.
            headroom_us = promise = (
                least_us / 2 if timing.below_floor else max(least_us - timing.floor_us, 0.0)
            )
            if share is not None:
                # A region counts by its part of the network, which its calls' own time does not tell.
                promise = share * headroom_us / timing.baseline_us.get("eager", timing.time_us)
        return {
            "headroom_us": headroom_us,
            "promise": promise / 2**idle if best else None,
            "idle_rounds": idle,
            "circumstances": self.circumstances,
        }


def _gained(latest: Round, best: Round | None) -> bool:
    verdict = latest.verdict
    return verdict.passed and (best is None or verdict.merit > best.verdict.merit * FASTER)
