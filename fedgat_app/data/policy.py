"""A site's own rules, which no coordinator can loosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """None leaves a rule at its default, which is strict in deployment and open in simulation."""

    exchange: bool | list[str] = False  # with no one, everyone, or these sites
    vectors: bool | None = None  # whether sketches and embeddings may go to them
    min_group: int | None = None
    unmasked: bool | None = None
    share_metrics: bool = True

    def allows_vectors(self, *, deployed: bool) -> bool:
        return not deployed if self.vectors is None else self.vectors

    def allows(self, site: str) -> bool:
        if isinstance(self.exchange, bool):
            return self.exchange
        return site.casefold() in (name.casefold() for name in self.exchange)
