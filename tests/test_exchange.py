"""Layer-wise exchange: sites together compute what one pooled graph would."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from books import random_books, run_inline, weights_in, write_banks

from fedgat_app.data.ledger import TEST, TRAIN
from fedgat_app.features.builder import SKETCHES
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.variants import Sync
from fedgat_app.hashing import scramble
from fedgat_app.models.network import Network
from fedgat_app.protocol.requests import Step
from fedgat_app.site.jobs import sketch
from fedgat_app.site.learner import Learner

EXACT = {
    "strategy": "sync",
    "exchange": "full",
    "precision": "float32",
    "device": "cpu",
    "dropout": 0,
    "batch-size": 0,
    "neighbours": 0,
    "sketch-size": 0,
    "layers": 3,
}


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def first_step(monkeypatch, sites, run, settings):
    """The summed gradient of a run's first step, and each (stage, account)'s embedding in it."""
    seen = SimpleNamespace(gradient=None, stages=[])
    ask, stage = Roster.ask, Network.stage

    def asking(self, job):
        answers = ask(self, job)
        if isinstance(job, Step):
            seen.gradient = answers.sum["gradient"]
        return answers

    def staging(self, earlier, batch, dropout):
        rows = stage(self, earlier, batch, dropout)
        if torch.is_grad_enabled():
            seen.stages.append((self, len(earlier), batch.nodes, rows.detach().numpy().copy()))
        return rows

    with monkeypatch.context() as patch:
        patch.setattr(Roster, "ask", asking)
        patch.setattr(Network, "stage", staging)
        _, contexts, _ = run_inline(sites, run, settings | {"rounds": 1, "local-epochs": 1})
    ledger_of = {Learner.of(context).network: context.ledger for context in contexts.values()}
    embeddings = {
        (index, ledger_of[network].nodes.ids[node].as_py()): row
        for network, index, nodes, rows in seen.stages
        for node, row in zip(nodes, rows, strict=False)
        if node < ledger_of[network].owned
    }
    return seen.gradient, embeddings


def distances(monkeypatch, tmp_path, seed, labelled, settings, **books):
    """How far the federation's embeddings and gradient are from the pooled graph's."""
    nodes, edges = random_books(seed)
    if books.get("timed") is False:  # then accounts' own times decide what each period sees
        nodes["opened"] = np.random.default_rng(seed).integers(10, size=len(nodes))
    pooled = write_banks(tmp_path / "pooled", nodes, edges, labelled, pooled=True, **books)
    banks = write_banks(tmp_path / "banks", nodes, edges, labelled, **books)
    gradient, embeddings = first_step(monkeypatch, banks, tmp_path / "a", EXACT | settings)
    wanted_gradient, wanted = first_step(monkeypatch, pooled, tmp_path / "b", EXACT | settings)
    both = wanted.keys() & embeddings.keys()
    assert {stage for stage, _ in both} == {0, 1, 2, 3}
    assert np.abs(wanted_gradient).max() > 1e-3
    if (EXACT | settings)["exchange"] in ("forward", "full"):
        assert both == wanted.keys()  # every row that the pooled loss depends on
    return (
        max(np.abs(embeddings[key] - wanted[key]).max() for key in both),
        np.abs(gradient - wanted_gradient).max(),
    )


@pytest.mark.parametrize("model", ["stgat", "pna"])
@pytest.mark.parametrize(
    ("seed", "labelled", "timed"),
    [(0, "nodes", True), (1, "edges", True), (2, "nodes", False), (3, "edges", True)],
)
def test_full_exchange_equals_the_pooled_graph(
    float64, monkeypatch, tmp_path, model, seed, labelled, timed
):
    errors = distances(monkeypatch, tmp_path, seed, labelled, {"model": model}, timed=timed)
    assert max(errors) < 1e-9


@pytest.mark.parametrize("model", ["stgat", "pna"])
def test_without_adjoints_only_the_embeddings_are_right(float64, monkeypatch, tmp_path, model):
    settings = {"model": model, "exchange": "forward"}
    embeddings, gradient = distances(monkeypatch, tmp_path, 0, "nodes", settings)
    assert embeddings < 1e-9 and gradient > 1e-4


@pytest.mark.parametrize("model", ["stgat", "pna"])
def test_without_exchange_the_embeddings_are_wrong(float64, monkeypatch, tmp_path, model):
    settings = {"model": model, "exchange": "none"}
    assert distances(monkeypatch, tmp_path, 0, "nodes", settings)[0] > 1e-2


def test_stale_embeddings_are_exact_at_a_rounds_first_step(float64, monkeypatch, tmp_path):
    assert distances(monkeypatch, tmp_path, 1, "edges", {"exchange": "stale"})[0] < 1e-9


@pytest.mark.parametrize("labelled", ["nodes", "edges"])
def test_five_sites_follow_the_loss_curve_of_one(tmp_path, labelled):
    books, curves = random_books(5, 150, 700, banks=5), []
    for pooled in (False, True):
        sites = write_banks(tmp_path / f"sites-{pooled}", *books, labelled, pooled=pooled)
        settings = EXACT | {"rounds": 10, "patience": 0, "layers": 2}
        metrics = run_inline(sites, tmp_path / f"run-{pooled}", settings | {"learning-rate": 0.01})[
            0
        ]
        curves.append([entry["loss"] for entry in metrics["rounds"]])
    assert len(curves[0]) == 10 and curves[0][-1] < curves[0][0] - 0.01
    np.testing.assert_allclose(*curves, atol=1e-3, rtol=0)


def sketches(contexts, period):
    found = {}
    for context in contexts.values():
        columns = context.store.get(SKETCHES.of(context.plan.periods.view(period)))
        ids = context.ledger.nodes.ids[: context.ledger.owned].to_pylist()
        found |= dict(zip(ids, np.stack([*columns.values()], axis=1), strict=True))
    return np.stack([found[account] for account in sorted(found)])


def test_given_the_same_vectors_sketches_equal_the_pooled_ones(monkeypatch, tmp_path):
    monkeypatch.setattr(sketch, "account_seeds", lambda w: scramble(w.ledger.nodes.keys, 1))
    nodes, edges = random_books(0, accounts=120, transfers=500)
    hub, others = nodes[nodes.bank == "bank-0"].iloc[0], nodes[nodes.bank != "bank-3"][:70]
    edges.loc[100:169, ["payer", "payer_bank"]] = hub[["id", "bank"]].to_numpy()
    edges.loc[100:169, ["payee", "payee_bank"]] = others[["id", "bank"]].to_numpy()
    contexts = {}
    for name, options in {
        "pooled": {"pooled": True},
        "banks": {},
        "shut": {"exchange": False},
    }.items():
        sites = write_banks(tmp_path / name, nodes, edges, "edges", **options)
        contexts[name] = run_inline(sites, tmp_path / f"run-{name}", {"rounds": 0})[1]
    for period in (TRAIN, TEST):
        pooled = sketches(contexts["pooled"], period)
        np.testing.assert_array_equal(sketches(contexts["banks"], period), pooled)
        assert np.nanmax(np.abs(sketches(contexts["shut"], period) - pooled)) > 1
    assert np.isnan(pooled).all(axis=1).sum() == 1  # the hub


@pytest.mark.parametrize("model", ["stgat", "pna"])
@pytest.mark.parametrize("strategy", ["fedgat", "fedavg", "mean", "fedprox", "sync", "local"])
@pytest.mark.parametrize("exchange", ["none", "sketch", "stale", "forward", "full"])
def test_every_exchange_with_every_strategy(tmp_path, model, strategy, exchange):
    """bank-0 forbids exchange, so it sends no mail, and is still averaged."""
    labelled = "edges" if (len(strategy) + len(exchange)) % 2 else "nodes"
    sites = write_banks(tmp_path / "sites", *random_books(1), labelled, exchange={"bank-0": False})
    settings = {"model": model, "strategy": strategy, "exchange": exchange, "local-epochs": 2}
    small_steps = {"dropout": 0, "learning-rate": 0.001, "server-momentum": 0}  # cannot overshoot
    metrics, _, _ = run_inline(sites, tmp_path / "run", settings | small_steps)
    first, last = metrics["rounds"]
    assert last["loss"] < first["loss"] and metrics["weights"]["bank-0"] > 0
    partners = {"bank-1", "bank-2", "bank-3"}
    assert set(metrics["preparation"]["exchange"]) == (set() if exchange == "none" else partners)
    assert set(last["exchange"]) == (set() if exchange in ("none", "sketch") else partners)
    assert all(cost["bytes"] > 0 and cost["seconds"] >= 0 for cost in last["exchange"].values())


def test_books_that_disagree_are_counted_and_an_unknown_account_gets_no_vector(tmp_path):
    nodes, edges = random_books(2)
    sites = write_banks(tmp_path / "sites", nodes, edges)
    dealt = edges[(edges.payer_bank == "bank-0") | (edges.payee_bank == "bank-0")]
    with (sites / "bank-1" / "nodes.csv").open("a") as file:
        file.write("private,bank-1,1,shop,0\n")
    with (sites / "bank-0" / "edges.csv").open("a") as file:
        own = dealt[dealt.payer_bank == "bank-0"].payer.iloc[0]
        for ref, (payee, bank) in enumerate(
            [("private", "BANK-1"), ("no-one", "bank-1"), ("x", "abroad")]
        ):
            file.write(f"extra{ref},{own},{payee},bank-0,{bank},3,10,wire,\n")

    metrics, contexts, said = run_inline(sites, tmp_path / "run", {"exchange": "full"})
    counts = metrics["sites"]["bank-0"]["boundary"]["bank-1"]
    assert (counts["unknown_accounts"], counts["unmatched_transfers"]) == (2, 2)
    assert metrics["sites"]["bank-1"]["boundary"]["bank-0"]["unmatched_transfers"] == 0
    assert any(line.startswith("bank-0: its partners' books lack 2") for line in said)
    owner = contexts["bank-1"]
    exported = owner.ledger.nodes.ids.take(owner.boundary_in(TEST).exports["bank-0"]).to_pylist()
    assert set(exported) == {*dealt.payer, *dealt.payee} & set(nodes.id[nodes.bank == "bank-1"])


def test_a_site_exchanges_only_with_the_partners_that_it_lists(tmp_path):
    rules = {"bank-0": ["bank-1"], "bank-1": ["bank-0"]}
    sites = write_banks(tmp_path / "sites", *random_books(3), exchange=rules)
    metrics, _, _ = run_inline(sites, tmp_path / "run", {"exchange": "full"})
    assert list(metrics["sites"]["bank-0"]["boundary"]) == ["bank-1"]
    assert list(metrics["sites"]["bank-2"]["boundary"]) == ["bank-3"]


def test_a_subclass_of_sync_gets_stale_embeddings_too(tmp_path):
    sites = write_banks(tmp_path / "sites", *random_books(3))
    for run, strategy in {"built-in": "sync", "own": f"{__name__}:OwnSync"}.items():
        run_inline(sites, tmp_path / run, {"strategy": strategy, "exchange": "stale"})
    assert np.array_equal(weights_in(tmp_path / "built-in"), weights_in(tmp_path / "own"))


class OwnSync(Sync):
    pass
