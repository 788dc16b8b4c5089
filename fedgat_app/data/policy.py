"""A site's own rules, which no coordinator can loosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The `[policy]` table of a site.toml.

    None leaves a rule at its default, which is strict in deployment and open in simulation.
    """

    exchange: bool | list[str] = False  # with no one, everyone, or these sites
    vectors: bool | None = None  # whether sketches and embeddings may go to them
    min_group: int | None = None  # `min-group`: the fewest sites in a sum that this one joins
    unmasked: bool | None = None  # `allow-unmasked`: whether it may send its share unmasked
    share_metrics: bool = True

    def allows_vectors(self, *, deployed: bool) -> bool:
        """Whether sketches and embeddings may leave the site."""
        if self.vectors is None:
            return not deployed
        return self.vectors

    def allows(self, site: str) -> bool:
        """Whether this site exchanges with that one. Letter case makes no difference."""
        if isinstance(self.exchange, bool):
            return self.exchange
        return site.casefold() in (name.casefold() for name in self.exchange)
