"""How alike the sites' graphs are, and the weights that follow: Eq. 18 to 20."""

from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray

from fedgat_app.protocol.clear import Topology

Floats = NDArray[np.float64]


def similarity_matrix(topologies: list[Topology], *, literal: bool) -> Floats:
    """Cosines between the sites' five features.

    Eq. 18 as printed divides only the first two by their maxima; its text says all are.
    """
    features = np.array([astuple(topology) for topology in topologies], np.float64)
    scaled = features[:, :2] if literal else features
    scaled /= np.maximum(scaled.max(axis=0), np.finfo(float).tiny)
    features /= np.maximum(np.linalg.norm(features, axis=1, keepdims=True), np.finfo(float).tiny)
    return (features @ features.T).clip(max=1)


def adaptive_weights(topologies: list[Topology], *, literal: bool) -> Floats:
    """Eq. 20, before it is divided by its sum."""
    sizes = np.array([topology.nodes for topology in topologies])
    return sizes * similarity_matrix(topologies, literal=literal).sum(axis=1)
