"""How the parts tell a watcher what is going on."""

from kernelopt.records.rounds import Round, Trial


class Progress:
    """Says nothing. The command line overrides it."""

    def say(self, text: str) -> None:
        """Something that stays on the screen."""

    def doing(self, text: str) -> None:
        """What is under way now."""

    def round_started(self, number: int, kind: str, summary: str) -> None:
        """A candidate is about to meet the gate."""

    def stage_passed(self, stage: str, detail: str, seconds: float) -> None:
        """The candidate got through one stage."""

    def round_ended(self, ended: Round) -> None:
        """A round has its verdict and is stored."""

    def trial_ended(self, number: int, total: int, trial: Trial, evidence: str) -> None:
        """A tuning trial was timed or pruned."""
