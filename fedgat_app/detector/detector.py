"""A site's finished detector: the federation's network, the site's trees, and their blend."""

from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fedgat_app.arrays import Flags, Floats, Index, Matrix
from fedgat_app.detector import model_files
from fedgat_app.detector.codes import Codes
from fedgat_app.detector.head import Head
from fedgat_app.detector.network_scorer import NetworkScorer, parts_of
from fedgat_app.detector.own_trees import OwnTrees
from fedgat_app.detector.remote_embeddings import RemoteEmbeddings
from fedgat_app.detector.trees import trees_from_json, trees_to_json
from fedgat_app.features.encoding import Encoding
from fedgat_app.models.graph import Graph
from fedgat_app.storage.documents import read_json, reading, write_json


class PartLogits(NamedTuple):
    """The logits that the heads blend. Each is [rows, labels]."""

    network: Matrix
    trees: Matrix


class Detector:
    """It scores plain arrays, so it needs no ledger. A new one has no trees, and even heads.

    Args:
        scorer: The federation's network.
        encoding: The federation's encoding, which the arrays must follow.
        labelled: "nodes" or "edges".
    """

    def __init__(self, scorer: NetworkScorer, encoding: Encoding, labelled: str) -> None:
        self.scorer = scorer
        self._shared_codes = Codes.shared(encoding, labelled)
        self._row_width = sum(len(coding.names) for coding in encoding.scored(labelled))
        labels = scorer.network.shape.labels
        self.trees = OwnTrees(self._shared_codes, [None] * labels)
        self.heads = [Head() for _ in range(labels)]

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu", threads: int = 1) -> "Detector":
        """From a site's folder of a run, `RUN/sites/NAME`."""
        model = model_files.read_site_model(folder)
        config, encoding, labels = model.plan.config, model.encoding, len(model.plan.labels)
        shape = encoding.shape(config, model.labelled, labels)
        detector = cls(NetworkScorer(config, shape, torch.device(device)), encoding, model.labelled)
        model_files.load_weights(folder, detector.scorer.network)
        with reading(path := folder / model_files.HEAD_FILE):
            detector._read_heads(path, threads)
            widths = {t.num_features() for t in detector.trees.by_label if t is not None}
            width = len(encoding.head_categories(model.labelled))
            if len(detector.heads) != labels or widths - {width}:
                raise ValueError(f"it does not belong with this {model_files.MODEL_FILE}")
        return detector

    def save(self, folder: Path) -> list[str]:
        """Write the weights and the heads, and return the names of their files."""
        model_files.save_weights(folder, self.scorer.network)
        heads = [
            {"trees": None if trees is None else trees_to_json(trees)} | asdict(head)
            for trees, head in zip(self.trees.by_label, self.heads, strict=True)
        ]
        document = {"heads": heads, "codes": self.trees.codes.kept}
        write_json(folder / model_files.HEAD_FILE, document, indent=None)
        return [model_files.WEIGHTS_FILE, model_files.HEAD_FILE]

    def part_logits(
        self,
        graph: Graph,
        ends: Index,
        columns_of: Callable[[slice], Matrix],
        remote: RemoteEmbeddings | None = None,
    ) -> PartLogits:
        """What the network and the trees each make of some rows.

        Args:
            graph: The graph that the rows are in.
            ends: [1 or 2, rows]: the nodes that each row is scored from.
            columns_of: The head's columns for a part of the rows. All at once could fill memory.
            remote: Partners' embeddings, if the run exchanges them.
        """
        shape = (ends.shape[1], len(self.heads))
        logits = PartLogits(np.empty(shape, np.float32), np.empty(shape, np.float32))
        if not ends.size:
            return logits
        scorer, given = self.scorer, remote.is_given if remote else None
        embedded = scorer.embed(ends, lambda nodes: scorer.batch_of(graph, nodes, given), remote)
        for part in parts_of(ends.shape[1]):
            columns = columns_of(part)
            row_x = self.for_network(columns)[:, : self._row_width]
            logits.network[part] = scorer.read_out(embedded, part, row_x)
            logits.trees[part] = self.trees.logits(columns)
        return logits

    def for_network(self, columns: Matrix) -> Matrix:
        """The head's columns with the federation's category codes, as a graph holds them."""
        return self._shared_codes.applied(columns)

    def blended(self, parts: PartLogits) -> Floats:
        """The final logits, [rows, labels]."""
        each = zip(self.heads, parts.network.T, parts.trees.T, strict=True)
        return np.stack([head.logits(network, trees) for head, network, trees in each], axis=1)

    def alerts(self, logits: Floats) -> Flags:
        """[rows, labels]: which final logits reach their threshold."""
        return logits >= np.array([head.threshold for head in self.heads])

    def _read_heads(self, path: Path, threads: int) -> None:
        document, shared = read_json(path), self._shared_codes
        # Format 1's trees read the federation's codes.
        self.trees = OwnTrees(Codes(shared.places, document.get("codes", shared.kept)), [])
        self.heads = []
        for stored in document["heads"]:
            trees = None if stored["trees"] is None else trees_from_json(stored["trees"], threads)
            self.trees.by_label.append(trees)
            self.heads.append(Head(**{f.name: float(stored[f.name]) for f in fields(Head)}))
