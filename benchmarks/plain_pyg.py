"""The baseline: ST-GAT from stock PyG and torch layers. Prints the seconds of one epoch.

python benchmarks/plain_pyg.py DATA [cpu|cuda]
"""

import sys
from pathlib import Path

import torch
from elliptic_graphs import FEATURES, Institution, institutions
from timing import median_seconds
from torch import nn
from torch_geometric.nn import GATConv
from torch_geometric.utils import to_dense_batch, to_undirected


class PlainSTGAT(nn.Module):
    """The paper's network, at the sizes of its Table 2."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = GATConv(FEATURES, 32, 8), GATConv(64, 32, 8)
        self.after_first, self.after_second, self.fusion = (
            nn.Sequential(nn.Linear(width, out), nn.ReLU(), nn.Dropout(0.3))
            for width, out in ((256, 64), (256, 64), (128, 128))
        )
        self.event = nn.Linear(1 + 2 * FEATURES, 64)
        self.gru = nn.GRU(64, 64, batch_first=True)
        self.output = nn.Linear(128, 1)

    def forward(self, x, edges, rows, others, lengths):
        """x [nodes, FEATURES] and edges [2, edges] → a logit for each of `rows`, [rows, 1].

        `others` [rows, 20] holds each row's counterparties, of which `lengths` [rows] are real.
        """
        spatial = self.after_second(self.second(self.after_first(self.first(x, edges)), edges))
        theirs = x[others]
        events = [theirs.new_ones(*others.shape, 1), theirs, x[rows, None].expand_as(theirs)]
        packed = nn.utils.rnn.pack_padded_sequence(
            self.event(torch.cat(events, -1)), lengths, batch_first=True, enforce_sorted=False
        )
        return self.output(self.fusion(torch.cat([spatial[rows], self.gru(packed)[1][0]], 1)))


def tensors(site: Institution, device: str):
    """The arguments of `forward` for one site, and its labels."""
    edges = to_undirected(torch.stack([torch.tensor(site.source), torch.tensor(site.target)]))
    others, real = to_dense_batch(edges[1], edges[0], max_num_nodes=20)
    rows = torch.tensor(site.rows)
    inputs = [t.to(device) for t in (torch.tensor(site.x), edges, rows, others[rows])]
    return [*inputs, real[rows].sum(1)], torch.tensor(site.labels, device=device)[:, None]


def main(data: str, device: str = "cpu") -> None:
    sites = [tensors(site, device) for site in institutions(Path(data))]
    model = PlainSTGAT().to(device)
    adam = torch.optim.Adam(model.parameters(), 0.005)
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(10.0, device=device))

    def epoch() -> None:
        for inputs, labels in sites:
            adam.zero_grad()
            loss(model(*inputs), labels).backward()
            adam.step()

    print(median_seconds(epoch, device))


if __name__ == "__main__":
    main(*sys.argv[1:])
