"""The strategies, the round loop and the engines."""

import sys
import tomllib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from books import SMALL, random_books, run_inline, strict_json, weights_in, write_banks

from fedgat_app import api
from fedgat_app.config import NOT_SET, Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.host import Host
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.similarity import adaptive_weights, similarity_matrix
from fedgat_app.models.build import weights_of
from fedgat_app.protocol.clear import Topology
from fedgat_app.protocol.requests import Round
from fedgat_app.site.learner import Learner
from fedgat_app.site.topology import topology_of

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_banks(tmp_path_factory.mktemp("sites"), *random_books(0, 160, 600))


def test_pyproject_and_the_docs_list_every_setting():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert listed == dict.fromkeys(Config().settings(), NOT_SET)
    assert Config.from_settings(listed) == Config()
    rows = (ROOT / "docs/settings.md").read_text().split("## A plug-in")[0].splitlines()
    cells = {r.split("|")[1].strip(" `"): r.split("|")[2:4] for r in rows if r.startswith("| `")}
    paper = Config.from_settings({"preset": "paper"}).settings()
    assert cells.keys() == listed.keys()
    for key, (default, as_published) in cells.items():
        stated = Config.from_settings({key: default.strip(" `")}).settings()[key]
        assert stated == Config().settings()[key]
        as_published = as_published.strip(" `") or default.strip(" `")
        assert Config.from_settings({key: as_published}).settings()[key] == paper[key]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"round": 3}, "Did you mean 'rounds'"),
        ({"rounds": "many"}, "whole number"),
        ({"dropout": "nan"}, "at least 0 and below 1"),
        ({"strategy": "median"}, "one of fedgat"),
        ({"attention": False, "gru": "false"}, "both off"),
        ({"exchange": "full", "batch-size": 32}, "full batches"),
        ({"exchange": "stale", "embedding-size": 0}, "as they are"),
        ({"train-until": "2026-01-01"}, "together"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(FedGATError, match=message):
        Config.from_settings(settings)


@pytest.mark.parametrize("seed", range(3))
def test_graph_features_equal_networkxs(seed):
    source, target = np.random.default_rng(seed).integers(30, size=(2, 150))
    graph = nx.Graph((s, t) for s, t in zip(source, target, strict=True) if s != t)
    assert topology_of(source, target, 30) == Topology(
        30, 150, 10.0, pytest.approx(nx.transitivity(graph)), 150 / (30 * 29)
    )


@pytest.mark.parametrize(
    ("literal", "a", "b"),
    [
        (True, [1, 0.5, 2, 0.1, 0.01], [0.5, 1, 8, 0.4, 0.08]),
        (False, [1, 0.5, 0.25, 0.25, 0.125], [0.5, 1, 1, 1, 1]),
    ],
)
def test_similarity_and_weights_follow_equations_18_to_20(literal, a, b):
    one, other = Topology(100, 100, 2, 0.1, 0.01), Topology(50, 200, 8, 0.4, 0.08)
    s = np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    matrix = similarity_matrix([one, one, other], literal=literal)
    np.testing.assert_allclose(matrix, [[1, 1, s], [1, 1, s], [s, s, 1]])
    np.testing.assert_allclose(
        adaptive_weights([one, one, other], literal=literal),
        [100 * (2 + s), 100 * (2 + s), 50 * (1 + 2 * s)],
    )


@pytest.mark.parametrize("strategy", ["fedgat", "fedavg", "mean"])
def test_a_round_is_the_weighted_mean_of_the_sites_own_models(sites, tmp_path, strategy):
    _, contexts, _ = run_inline(sites, tmp_path / "alone", {"strategy": "local", "rounds": 1})
    metrics, _, _ = run_inline(sites, tmp_path / "run", {"strategy": strategy, "rounds": 1})
    weights = metrics["weights"]
    own = {name: weights_in(tmp_path / "alone/sites" / name) for name in weights}
    assert np.abs(own["bank-0"] - own["bank-1"]).max() > 1e-3
    mean = sum(weights[name] * own[name] for name in weights)
    np.testing.assert_allclose(weights_in(tmp_path / "run"), mean, atol=1e-6)
    unscaled = {
        "fedgat": np.sum(metrics["similarity"], 1)
        * [len(w.ledger.nodes) for w in contexts.values()],
        "fedavg": np.array([len(context.data.labelled(0)) for context in contexts.values()]),
        "mean": np.ones(4),
    }[strategy]
    np.testing.assert_allclose([*weights.values()], unscaled / unscaled.sum())


def test_fedprox_keeps_sites_near_the_shared_model(sites, tmp_path):
    def moved(name, settings):
        run_inline(sites, tmp_path / name, {"rounds": 1, "local-epochs": 20} | settings)
        return weights_in(tmp_path / name)

    start = moved("start", {"rounds": 0})
    free = moved("free", {"strategy": "fedavg"}) - start
    held = moved("held", {"strategy": "fedprox", "proximal-mu": 20}) - start
    assert np.linalg.norm(held) < 0.5 * np.linalg.norm(free)


def test_patience_stops_the_run_and_the_best_round_is_kept(sites, tmp_path):
    settings = {"rounds": 60, "patience": 2, "learning-rate": 0.05}
    metrics, _, _ = run_inline(sites, tmp_path / "long", settings)
    best, scores = metrics["best_round"], [r["validation_pr_auc"] for r in metrics["rounds"]]
    assert len(scores) == best + 2 < 60 and scores[best - 1] == max(scores)
    run_inline(sites, tmp_path / "short", settings | {"rounds": best})
    assert np.array_equal(weights_in(tmp_path / "long"), weights_in(tmp_path / "short"))


def test_equation_23_stops_the_run_unless_patience_is_0(sites, tmp_path):
    settings = {"rounds": 4, "tolerance": 10}
    assert len(run_inline(sites, tmp_path / "a", settings)[0]["rounds"]) == 2
    assert len(run_inline(sites, tmp_path / "b", settings | {"patience": 0})[0]["rounds"]) == 4


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_class_and_no_labels_give_null_figures(tmp_path, preset):
    nodes, edges = random_books(0, 160, 600)
    nodes.loc[nodes.bank == "bank-0", "fraud"] = 0
    api.train(
        write_banks(tmp_path / "s", nodes, edges), tmp_path / "run", {"preset": preset, "rounds": 1}
    )
    sites = strict_json(tmp_path / "run/metrics.json")["sites"]
    for split in ("validation", "test"):
        assert [sites["bank-0"][split][k] for k in ("pr_auc", "roc_auc", "recall", "f1")] == [
            None
        ] * 4
        assert sites["bank-0"][split]["fpr"] is not None
        assert sites["bank-2"][split]["fpr"] is None
        assert 0 < sites["bank-1"][split]["pr_auc"] <= 1


@pytest.mark.parametrize(
    "settings",
    [{}, {"strategy": "local", "exchange": "full"}, {"strategy": "sync", "exchange": "stale"}],
)
def test_memory_is_only_a_cache_and_the_order_of_replies_does_not_matter(sites, tmp_path, settings):
    def forgetful(roster, host):
        def handle(requests, states):
            rebuilt = Host(find_sites(sites), tmp_path / "b", threads=1, shared=True)
            results = rebuilt.handle(dict(reversed(requests.items())), states)
            rebuilt.close()
            return results

        host.handle = handle

    run_inline(sites, tmp_path / "a", settings)
    run_inline(sites, tmp_path / "b", settings, forgetful)
    assert np.array_equal(*(weights_in(tmp_path / run / "sites/bank-1") for run in "ab"))


def test_flower_and_inline_give_the_same_model(sites, tmp_path):
    settings = SMALL | {"exchange": "full", "trees": True}
    runs = [api.train(sites, tmp_path / e, settings, engine=e) for e in ("flower", "inline")]
    assert np.array_equal(weights_in(tmp_path / "flower"), weights_in(tmp_path / "inline"))
    assert runs[0]["sites"] == runs[1]["sites"]
    files = [
        {p.relative_to(tmp_path / e) for p in (tmp_path / e).rglob("*")}
        for e in ("flower", "inline")
    ]
    assert files[0] == files[1] >= {Path("loss.png"), Path("similarity.png"), Path("weights.png")}


def crash_in_round(monkeypatch, number):
    """After the sites have trained that round, and before the coordinator has saved it."""
    messages, collect, asked = Roster.messages, Roster.collect, []

    def asking(self, job):
        asked[:] = job.values() if isinstance(job, dict) else []
        return messages(self, job)

    def collecting(self, replies):
        if asked and isinstance(asked[0], Round) and asked[0].number == number:
            raise KeyboardInterrupt
        return collect(self, replies)

    monkeypatch.setattr(Roster, "messages", asking)
    monkeypatch.setattr(Roster, "collect", collecting)


@pytest.mark.parametrize("strategy", ["fedgat", "sync", "local"])
def test_a_resumed_run_ends_as_an_undisturbed_one(monkeypatch, sites, tmp_path, strategy):
    settings = SMALL | {"strategy": strategy, "rounds": 5, "patience": 0, "exchange": "stale"}
    whole = api.train(sites, tmp_path / "whole", settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        crash_in_round(patch, 3)
        api.train(sites, tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()
    with pytest.raises(FedGATError, match="resume=true"):
        api.train(sites, tmp_path / "run", settings)
    with pytest.raises(FedGATError, match="the setting seed changed"):
        api.train(sites, tmp_path / "run", settings | {"resume": True, "seed": 1})
    said = []
    resumed = api.train(sites, tmp_path / "run", settings | {"resume": True}, say=said.append)
    assert "Resuming after round 2." in said
    assert [r["loss"] for r in resumed["rounds"]] == [r["loss"] for r in whole["rounds"]]
    assert np.array_equal(
        *(weights_in(tmp_path / run / "sites/bank-1") for run in ("whole", "run"))
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "whole"]
    assert not list(tmp_path.rglob("checkpoints"))


def test_a_failed_run_leaves_nothing_and_a_finished_one_is_never_overwritten(sites, tmp_path):
    with pytest.raises(FedGATError, match="diverged"):
        api.train(sites, tmp_path / "run", SMALL | {"learning-rate": 1e9})
    assert not list(tmp_path.iterdir())
    api.train(sites, tmp_path / "run", SMALL | {"rounds": 0})
    with pytest.raises(FedGATError, match="already exists"):
        api.train(sites, tmp_path / "run", SMALL | {"resume": True})


def test_a_new_bank_is_onboarded_from_an_earlier_run(sites, tmp_path):
    api.train(sites, tmp_path / "first", SMALL)
    nodes, edges = random_books(9, 400, 900)
    nodes["bank"] = nodes.bank.replace("bank-0", "newcomer")
    later = write_banks(tmp_path / "later", nodes, edges.replace("bank-0", "newcomer"))
    settings = {"from": str(tmp_path / "first"), "rounds": 0}
    metrics = api.train(later / "newcomer", tmp_path / "second", settings)
    assert np.array_equal(
        weights_in(tmp_path / "first"), weights_in(tmp_path / "second/sites/newcomer")
    )
    models = [strict_json(tmp_path / run / "model.json") for run in ("first", "second")]
    assert models[0]["encoding"] == models[1]["encoding"]
    assert metrics["sites"]["newcomer"]["test"]["trees_pr_auc"] is not None
    assert len(api.score(later / "newcomer", tmp_path / "second")["newcomer"]) == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('categories = [\n    "kind",', 'categories = [\n    "balance",', "bank-1"),
        ('time-unit = "1d"', "", "bank-0 has times as numbers with a time-unit, but bank-1"),
    ],
)
def test_sites_that_clash_are_refused_by_name(tmp_path, old, new, message):
    sites = write_banks(tmp_path / "sites", *random_books(0))
    path = sites / "bank-1/site.toml"
    text = path.read_text().replace(old, new)
    path.write_text(text.replace('features = [\n    "balance",\n]', "") if "kind" in old else text)
    with pytest.raises(FedGATError, match=message):
        run_inline(sites, tmp_path / "run", {})


def test_the_example_model_and_strategy(monkeypatch, sites, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT)])
    settings = {"model": "examples.sage:SAGE", "strategy": "examples.root_size:RootSize"}
    metrics = run_inline(sites, tmp_path / "a", settings | {"exchange": "full", "local-epochs": 5})[
        0
    ]
    roots = np.sqrt([site["graph"]["nodes"] for site in metrics["sites"].values()])
    assert [*metrics["weights"].values()] == pytest.approx(roots / roots.sum())
    assert metrics["rounds"][1]["loss"] < metrics["rounds"][0]["loss"]
    assert "layers.0.weight" in (tmp_path / "a/model.safetensors").read_bytes().decode("latin1")
    with pytest.raises(FedGATError, match="not a subclass"):
        run_inline(sites, tmp_path / "c", {"model": "pathlib:Path"})


def test_server_momentum_carries_the_last_change_forward(sites, tmp_path):
    def after(rounds, momentum):
        run = tmp_path / f"{rounds}-{momentum}"
        settings = {"rounds": rounds, "server-momentum": momentum, "strategy": "mean"}
        contexts = run_inline(sites, run, settings, keep)[1]
        return sent[-1] if rounds else weights_of(Learner.of(contexts["bank-0"]).network)

    def keep(roster, host):
        messages = roster.messages

        def keeping(job):
            sent.extend(
                j.weights
                for j in (job.values() if isinstance(job, dict) else ())
                if isinstance(j, Round)
            )
            return messages(job)

        roster.messages = keeping

    sent = []
    first_change = after(1, 0.5) - after(0, 0.5)
    np.testing.assert_allclose(after(2, 0.5) - after(2, 0), 0.5 * first_change, atol=1e-6)
