"""The gradient of the loss over one batch."""

import threading

import torch
from torch import Tensor

from fedgat_app.models.batch import Batch
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.network import Network, Replace
from fedgat_app.models.optimiser import summed_loss

_RECORDING = threading.Lock()  # CUDA records one graph at a time, and sites share a process


class GradientStep:
    """Each call adds the gradient to the parameters' `grad`, with the dropout of that seed.

    A batch that comes again is, on a GPU, replayed as one recorded graph: launching its
    thousand kernels one by one takes far longer than running them.
    """

    def __init__(self, network: Network, batch: Batch, labels: Tensor, weights: Tensor) -> None:
        self.network, self.batch, self.labels, self.weights = network, batch, labels, weights
        self._calls = 0
        self._recorded: tuple[torch.cuda.CUDAGraph, torch.Generator] | None = None

    def __call__(self, seed: int, replace: Replace | None = None) -> None:
        self._calls += 1
        rate, generator = self.network.config.dropout, None
        if self.labels.is_cuda and self.network.allows_recording and replace is None:
            if self._calls > 1:  # the first call has laid out the batch's indices
                graph, generator = self._recorded = self._recorded or self._record()
                generator.manual_seed(seed)
                graph.replay()
                return
            generator = torch.Generator(self.labels.device).manual_seed(seed)
        self.loss(self.network(self.batch, Dropout(rate, seed, generator), replace)).backward()

    def loss(self, logits: Tensor) -> Tensor:
        return summed_loss(logits, self.labels, self.weights, self.network.config)

    def _record(self) -> tuple[torch.cuda.CUDAGraph, torch.Generator]:
        graph, generator = torch.cuda.CUDAGraph(), torch.Generator(self.labels.device)
        graph.register_generator_state(generator)
        with _RECORDING, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            dropout = Dropout(self.network.config.dropout, 0, generator)
            self.loss(self.network(self.batch, dropout)).backward()
        return graph, generator
