"""What a run tells its user while it goes: lines of text, and each finished round as data."""

from collections.abc import Callable
from dataclasses import dataclass

Say = Callable[[str], None]  # tells the user a line


@dataclass(frozen=True)
class RoundDone:
    """A round whose model has been evaluated. A figure is None where no site has its labels."""

    number: int
    total: int  # the most rounds that the run may take
    loss: float | None
    validation_pr_auc: float | None

    def figures(self) -> str:
        named = {"loss {:.4f}": self.loss, "validation PR-AUC {:.3f}": self.validation_pr_auc}
        return ", ".join(form.format(value) for form, value in named.items() if value is not None)

    def line(self) -> str:
        return f"Round {self.number}/{self.total}: {self.figures()}"


@dataclass(frozen=True)
class Listener:
    """Where a run's news goes. Without `on_round`, a round is said as a line."""

    say: Say
    on_round: Callable[[RoundDone], None] | None = None

    def round_done(self, done: RoundDone) -> None:
        if self.on_round:
            self.on_round(done)
        else:
            self.say(done.line())
