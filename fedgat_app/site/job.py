"""What a job at a site looks like: `function(site, request, memory)`, which gives an Outcome.

A job that needs other sites is a generator: it yields its mail, by recipient, and is sent their
mail in return. It must give the same result when run again on the same mail, because the
process that began it may not be the one that carries on.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from numpy.typing import NDArray

from fedgat_app.protocol.sums import SumPart

Result = TypeVar("Result")
Mail = dict[str, Any]  # a Letter for each partner, or from each
Exchanging = Generator[Mail, Mail, Result]
# Plain values and arrays that outlast a job. `jobs/train.py` lists them, and checkpoints them.
TrainingMemory = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What a job gives the coordinator. The gate lets out only what its request declares."""

    sum: dict[SumPart, NDArray[Any]] = field(default_factory=dict)
    clear: Any = None
