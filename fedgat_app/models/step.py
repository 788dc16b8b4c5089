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
    """One batch's forward and backward pass, with its labels and their weights [rows, labels].

    A batch that comes again is, on a GPU, replayed as one recorded graph: launching its
    thousand kernels one by one takes far longer than running them.
    """

    def __init__(self, network: Network, batch: Batch, labels: Tensor, weights: Tensor) -> None:
        self.network = network
        self.batch = batch
        self.labels = labels
        self.weights = weights
        self._calls = 0
        self._recorded: tuple[torch.cuda.CUDAGraph, torch.Generator] | None = None

    def __call__(self, seed: int, replace: Replace | None = None) -> None:
        """Add the gradient to the parameters' `grad`, with the dropout of this `seed`."""
        self._calls += 1
        can_record = self.labels.is_cuda and self.network.allows_recording and replace is None
        if can_record and self._calls > 1:  # the first call has laid out the batch's indices
            self._replay(seed)
            return
        dropout = Dropout(self.network.config.dropout, seed)
        if can_record:
            dropout.generator = torch.Generator(self.labels.device).manual_seed(seed)
        self.loss(self.network(self.batch, dropout, replace)).backward()

    def loss(self, logits: Tensor) -> Tensor:
        """The summed loss of these logits, [rows, labels]."""
        return summed_loss(logits, self.labels, self.weights, self.network.config)

    def _replay(self, seed: int) -> None:
        if self._recorded is None:
            self._recorded = self._record()
        graph, generator = self._recorded
        generator.manual_seed(seed)
        graph.replay()

    def _record(self) -> tuple[torch.cuda.CUDAGraph, torch.Generator]:
        """The pass as a CUDA graph, and the generator that its dropout draws from."""
        graph, generator = torch.cuda.CUDAGraph(), torch.Generator(self.labels.device)
        graph.register_generator_state(generator)
        with _RECORDING, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            dropout = Dropout(self.network.config.dropout, 0, generator)
            self.loss(self.network(self.batch, dropout)).backward()
        return graph, generator
