"""What Flower carries to a deployed bank, to call it to a run on the live link."""

from dataclasses import asdict, dataclass
from typing import Any

from flwr.app import ConfigRecord, RecordDict

from fedgat_app.protocol.validation import checked


@dataclass(frozen=True)
class RunTask:
    """What a run asks of every bank. Runs are named, and each bank decides where they live."""

    out: str
    model: str = ""  # the run to score with; none means training
    resume: bool = False
    may_return: bool = False  # whether the run goes on without a lost bank, and takes it back


@dataclass(frozen=True)
class Invitation:
    """A bank answers only if it cannot take part, with a `Reply` that holds the error."""

    task: RunTask
    site: str  # the name that the node's key is registered under
    token: str  # for this run and this site

    def content(self) -> RecordDict:
        own = ConfigRecord({"site": self.site, "token": self.token})
        return RecordDict({"task": ConfigRecord(asdict(self.task)), "own": own})

    @classmethod
    def read(cls, content: RecordDict) -> "Invitation":
        records: Any = content.config_records
        return checked(cls, cls(RunTask(**records["task"]), **records["own"]))
