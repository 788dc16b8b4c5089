"""The networks alone. These tests need torch and PyG, and neither Flower nor DuckDB."""

import numpy as np
import pytest
import torch
from equations import stgat_logits

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.features.events import graph_of, transfer_events
from fedgat_app.models import linear as linear_module
from fedgat_app.models.batch import Placement, receptive_field
from fedgat_app.models.build import build_network, flatten
from fedgat_app.models.column_vectors import ColumnVectors, PiecewiseVectors
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.machine import pick_device
from fedgat_app.models.optimiser import Adam
from fedgat_app.models.shape import Layout, Shape
from fedgat_app.models.step import GradientStep

NODES, WIDTH, END = 14, 5, 100.0
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def awkward_graph(seed):
    """Node 0 has over 20 events, 1 pays itself, 2 pays 3 thrice, and the last is isolated."""
    rng = np.random.default_rng(seed)
    pairs = [(0, k) for k in rng.integers(1, NODES - 1, 26)] + [(1, 1)] + [(2, 3)] * 3 + [(3, 2)]
    pairs = rng.permutation(pairs + rng.integers(0, NODES - 1, (8, 2)).tolist())
    amount, time = rng.uniform(0.1, 900, len(pairs)), np.sort(rng.uniform(0, END, len(pairs)))
    x = rng.standard_normal((NODES + 1, WIDTH)).astype(np.float32)
    events = transfer_events(
        *pairs.T, time=time, amount=amount, node_time=np.full(NODES, np.nan), by_depth=False
    )
    no_columns = np.empty((len(pairs) + 1, 0), np.float32)
    keys = rng.integers(2**63, size=NODES + 1).astype(np.uint64)
    graph = graph_of(events, x, no_columns, keys, end=END, window=END, decay=0.1)
    return graph, list(zip(*pairs.T.tolist(), amount, time, strict=True))


def network_for(device="cpu", dtype=torch.float64, **settings):
    config = Config.from_settings({"preset": "paper", "device": device} | settings)
    network = build_network(config, Shape(Layout(WIDTH))).to(pick_device(config), dtype)
    with torch.no_grad():  # biases start at zero, which would hide a misplaced one
        for index, parameter in enumerate(network.parameters()):
            noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(index))
            parameter += 0.05 * noise.to(parameter)
    return network


def batch_of(network, graph, rows, dtype=None, **options):
    first, rows = next(network.parameters()), np.array(rows, np.int64)
    placement = Placement(first.device, dtype or first.dtype)
    no_columns = np.empty((len(rows), 0), np.float32)
    return receptive_field(
        graph, rows[None], no_columns, reach=network.reach, placement=placement, **options
    )


def with_gradients(network, logits):
    weights = torch.linspace(-1, 2, len(logits)).to(logits)[:, None]
    loss = (logits.tanh() * weights).sum()
    return [logits, *torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [range(NODES), [13, 3, 0], [13]], ids=["all", "some", "isolated"])
@pytest.mark.parametrize(
    ("seed", "settings"), [(0, {}), (1, {"attention": False}), (2, {"gru": False, "layers": 1})]
)
def test_stgat_equals_the_equations(device, rows, seed, settings):
    graph, transfers = awkward_graph(seed)
    network = network_for(device, **settings)
    x = torch.tensor(graph.x[:NODES], dtype=torch.float64, device=device)
    plain = stgat_logits(network, x, transfers, end=END, window=END)[list(rows)]
    fast = network(batch_of(network, graph, rows))
    torch.testing.assert_close(
        with_gradients(network, fast), with_gradients(network, plain), rtol=0, atol=1e-11
    )


def test_the_paper_preset_has_table_2s_sizes():
    shapes = {name: tuple(p.shape) for name, p in network_for().named_parameters()}
    assert shapes["attend.0.project.weight"] == (8 * 32, WIDTH)
    assert shapes["attend.1.out.weight"] == (64, 8 * 32)
    assert shapes["history.gru.weight_hh"] == (3 * 64, 64)
    assert shapes["fusion.weight"] == (128, 64 + 64)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["stgat", "pna"])
@pytest.mark.parametrize("cap", [0, 3])
def test_a_rows_score_does_not_depend_on_its_batch(device, model, cap):
    graph, _ = awkward_graph(3)
    network = network_for(device, model=model)
    together = network(batch_of(network, graph, range(NODES), cap=cap, seed=5))
    alone = [network(batch_of(network, graph, [row], cap=cap, seed=5)) for row in range(NODES)]
    torch.testing.assert_close(torch.cat(alone), together)


def test_the_cap_samples_neighbours_evenly_by_seed():
    graph, _ = awkward_graph(0)
    network, seen = network_for(layers=1), []
    for seed in range(300):
        batch = batch_of(network, graph, [0], cap=3, seed=seed)
        own, *sampled = batch.nodes[batch.hops[0].other]
        assert own == 0 and len(set(sampled)) == 3
        seen += sampled
    nodes, counts = np.unique(seen, return_counts=True)
    assert set(nodes) == set(graph.neighbours.other[: graph.neighbours.start[1]])
    assert counts.min() > 0.6 * counts.mean()


def test_pna_tells_a_payer_from_a_payee():
    network = network_for(model="pna")
    x = np.ones((3, WIDTH), np.float32)
    events = transfer_events(
        np.array([0]), np.array([1]), time=None, amount=None, node_time=np.zeros(2), by_depth=False
    )
    graph = graph_of(events, x, x[:2, :0], np.zeros(3, np.uint64), end=0, window=1, decay=0)
    logits = network(batch_of(network, graph, [0, 1]))
    assert abs(logits[0] - logits[1]) > 1e-3


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.15)])
def test_the_narrow_types_follow_float64(monkeypatch, dtype, error):
    monkeypatch.setattr(linear_module, "ONEDNN_FROM", 1)
    graph, _ = awkward_graph(4)
    exact, narrow = network_for(), network_for(dtype=torch.float32)
    wanted = with_gradients(exact, exact(batch_of(exact, graph, range(NODES))))
    got = with_gradients(narrow, narrow(batch_of(narrow, graph, range(NODES), dtype)))
    for part in (slice(1), slice(1, None)):  # the logits, then the whole gradient
        a, b = (torch.cat([t.flatten() for t in tensors[part]]) for tensors in (got, wanted))
        assert (a - b).norm() <= error * b.norm()


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_repeats_by_seed_and_keeps_the_mean(device):
    x = torch.ones(400, 251, device=device)
    dropout = Dropout(0.3, 7)
    first, second = dropout(x), dropout(x)
    assert torch.equal(first, Dropout(0.3, 7)(x)) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert first.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_adam_equals_torchs_with_clipping_and_decay(device):
    graph, _ = awkward_graph(0)
    ours, theirs = network_for(device), network_for(device)
    weights, saved = flatten(ours), None
    reference = torch.optim.Adam(theirs.parameters(), 0.005, weight_decay=1e-5)
    for round_number in (1, 2, 3):
        weights.grad.zero_()
        reference.zero_grad()
        for network in (ours, theirs):
            network(batch_of(network, graph, range(NODES))).square().sum().backward()
        adam = Adam.resume(ours.config, weights, saved)
        adam.step(weights, weights.grad, round_number)
        saved = adam.saved()
        assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0) > 1
        reference.step()
        reference.param_groups[0]["lr"] *= 0.95
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@pytest.mark.parametrize("device", DEVICES)
def test_a_repeated_batch_gives_each_seeds_gradient_at_the_current_weights(device):
    network = network_for(device)
    weights, batch = flatten(network), batch_of(network, awkward_graph(0)[0], range(NODES))
    labels = torch.arange(NODES).to(weights)[:, None] % 2

    def gradient(step, seed):
        weights.grad.zero_()
        step(seed)
        return weights.grad.clone()

    repeated = GradientStep(network, batch, labels, torch.ones_like(labels))
    for seed in range(4):
        weights *= 0.9
        new = GradientStep(network, batch, labels, torch.ones_like(labels))
        torch.testing.assert_close(gradient(repeated, seed), gradient(new, seed))
    assert not torch.allclose(gradient(repeated, 0), gradient(repeated, 1))


def test_binned_numbers_are_piecewise_linear_and_a_blank_is_not_the_lowest_value():
    layout, positions = Layout(1, bins=[2]), torch.tensor([[-1.0], [0.0], [1.25], [2.0]])
    assert ColumnVectors(layout)(positions, torch.float32).tolist() == [
        [-1, -1],
        [-1, 0],
        [0.25, 0],
        [1, 0],
    ]
    piecewise = PiecewiseVectors(layout)
    with torch.no_grad():
        piecewise.ramps.copy_(torch.eye(3, 8))
        piecewise.bias.fill_(0.5)
    ramps = piecewise(positions, torch.float32)[:, :3]
    assert ramps.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0.25], [1, 1, 1]]


def test_auto_takes_cuda_where_there_is_one_and_cuda_is_refused_elsewhere():
    assert pick_device(Config()).type == DEVICES[-1]
    if DEVICES == ["cpu"]:
        with pytest.raises(FedGATError, match="no CUDA device"):
            pick_device(Config(device="cuda"))
