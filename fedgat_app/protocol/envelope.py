"""What carries a job to a site, and its answer back.

A job may take several round trips, if sites have mail for each other on the way.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from fedgat_app.protocol.array_types import FixedPoint
from fedgat_app.protocol.mail import Letter
from fedgat_app.protocol.sums import SumPart

SITE_ERROR = "site-error"


class Job:
    """The base of all requests. Each declares what may leave the site: by default, nothing."""

    SUMS: ClassVar[tuple[SumPart, ...]] = ()
    MAIL: ClassVar[tuple[type[Letter], ...]] = ()
    CLEAR: ClassVar[Any] = None  # a type


@dataclass(frozen=True)
class Request:
    """A new job, or else the mail that the current one waits for."""

    trip: int  # counts up through the run
    job: Job | None = None
    mail: dict[str, bytes] = field(default_factory=dict)  # by sender


@dataclass
class Reply:
    sum: dict[str, FixedPoint] = field(default_factory=dict)  # only ever added up
    to: dict[str, bytes] = field(default_factory=dict)  # only ever relayed, by recipient
    clear: Any = None  # of the job's type `CLEAR`
    trip: int = 0  # of the request
    masked: bool = False
    waiting: bool = False  # the job goes on when the mail arrives
    seconds: float = 0.0
    error: str | None = None  # a Refusal's text, or SITE_ERROR
