"""The default strategy."""

from fedgat_app.federation.base_strategy import BaseStrategy
from fedgat_app.federation.similarity import Floats, adaptive_weights


class FedGAT(BaseStrategy):
    """Weights a site by its size, and by how like the others its graph is (Eq. 18 to 20).

    `BaseStrategy` says what a subclass can override and read.
    """

    def weigh(self, names: list[str]) -> Floats:
        topologies = [self.sites[name].topology for name in names]
        return adaptive_weights(topologies, literal=self.config.similarity == "literal")
