"""A strategy of your own: --set strategy=examples.root_size:RootSize"""

import numpy as np

from fedgat_app.federation.similarity import Floats
from fedgat_app.federation.strategy import FedGAT


class RootSize(FedGAT):
    """Weights by the square root of a site's size, which gives small sites more say."""

    def weigh(self, names: list[str]) -> Floats:
        return np.sqrt([self.sites[name].topology.nodes for name in names])
