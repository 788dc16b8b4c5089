"""What a job at a site looks like.

A job that needs other sites is a generator: it yields its mail, by recipient, and is sent their
mail in return. It must give the same result when run again on the same mail, because the
process that began it may not be the one that carries on.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from numpy.typing import NDArray

Result = TypeVar("Result")
Mail = dict[str, Any]
Exchanging = Generator[Mail, Mail, Result]
TrainingMemory = dict[
    str, Any
]  # plain values and arrays that outlast a job, such as the optimiser's


@dataclass(frozen=True)
class Outcome:
    sum: dict[str, NDArray[Any]] = field(default_factory=dict)
    clear: Any = None
