"""From settings to a network, and between its parameters and one flat vector."""

import threading

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.config import Config
from fedgat_app.hashing import seed_of
from fedgat_app.models.network import Network
from fedgat_app.models.probe import check_scores_rows_alone
from fedgat_app.models.shape import Shape
from fedgat_app.plugins import load_class

# By name, so that only a run that uses PyG waits for its import.
MODELS = {"stgat": "fedgat_app.models.stgat:STGAT", "pna": "fedgat_app.models.pna:PNA"}
_GLOBAL_GENERATOR = threading.Lock()  # initialisation draws from it, and sites share a process


def build_network(config: Config, shape: Shape) -> Network:
    """Build the network that the setting `model` names, with the seed's first weights."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        kind = load_class(MODELS.get(config.model, config.model), Network)
        torch.default_generator.manual_seed(seed_of(config.seed, "weights"))
        network = kind(config, shape)
        if config.model not in MODELS:
            check_scores_rows_alone(network)
        return network


def weights_of(network: Network) -> NDArray[np.floating]:
    """A copy of the parameters, as one vector."""
    return torch.cat([p.detach().flatten() for p in network.parameters()]).cpu().numpy()


def flatten(network: Network) -> Tensor:
    """Make the parameters views of one vector, and their gradients views of its `grad`.

    Clipping, Adam and loading then take a few operations each rather than a few per parameter.
    """
    parameters = list(network.parameters())
    flat = torch.cat([p.detach().flatten() for p in parameters])
    flat.grad = torch.zeros_like(flat)
    sizes = [p.numel() for p in parameters]
    for p, value, grad in zip(parameters, flat.split(sizes), flat.grad.split(sizes), strict=True):
        p.data, p.grad = value.view(p.shape), grad.view(p.shape)
    return flat
