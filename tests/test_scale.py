"""What keeps a large site within bounds, on sites small enough to check."""

import filecmp
import signal
import threading
from collections import Counter
from itertools import cycle

import numpy as np
import pyarrow as pa
import pytest
from books import run_inline
from sklearn.metrics import average_precision_score, roc_auc_score
from small_sites import make_sites

from fedgat_app import api
from fedgat_app.config import Config
from fedgat_app.data.generate import generate_sites
from fedgat_app.data.sampling import sample_of
from fedgat_app.data.spec import find_sites
from fedgat_app.detector import network_scorer, own_trees
from fedgat_app.engines import host
from fedgat_app.engines.flower.simulation import simulate
from fedgat_app.features import inputs, walks
from fedgat_app.features.families.activity import Activity
from fedgat_app.features.families.earlier_rows import EarlierRows
from fedgat_app.metrics import areas
from fedgat_app.models.network import Network
from fedgat_app.progress import Listener
from fedgat_app.site import context
from fedgat_app.site.jobs import score
from fedgat_app.storage.store import Key, Lifetime, Store

QUICK = {"rounds": 2, "sketch-size": 64, "threads": 1}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("scale") / "sites", "transfers")


@pytest.mark.parametrize(("cases", "kept"), [(0, 0), (30, 30), (400, 50), (980, 80), (1000, 100)])
def test_a_sample_keeps_rare_cases_and_stands_for_every_row(cases, kept):
    labels = np.zeros((2000, 2), np.float32)
    rows = np.arange(0, 2000, 2)
    labels[rows[:cases], 1] = labels[1::2] = 1
    sample = sample_of(rows, labels, 100, seed=0)
    is_case = labels[sample.rows, 1] == 1
    assert len(set(sample.rows) & set(rows)) == len(sample.rows) == 100
    assert is_case.sum() == kept
    assert (sample.counts[is_case].sum(), sample.counts.sum()) == pytest.approx((cases, 1000))
    for size in (0, 1000):
        assert np.array_equal(sample_of(rows, labels, size, seed=0).rows, rows)


def test_a_common_label_does_not_crowd_a_rare_one_out_of_a_sample():
    labels = np.zeros((5000, 2), np.float32)
    labels[::4, 0] = labels[:20, 1] = 1
    sample = sample_of(np.arange(5000), labels, 100, seed=0)
    assert len(sample.rows) == 100 and labels[sample.rows, 1].sum() == 20
    assert sample.counts @ labels[sample.rows] == pytest.approx(labels.sum(axis=0))


def test_an_acquirers_outside_payers_count_against_the_sketches_size():
    blocks, columns = walks.blocks_for(2048, walks.accounts_to_sketch([100], [10**6]))
    assert (blocks, columns) == walks.blocks_for(2048, 10**6) == (8, 8)


def test_alerts_past_the_limit_say_that_they_have_no_reasons(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(score, "MOST_EXPLAINED", 2)
    api.train(sites, tmp_path / "run", QUICK | {"max-fpr": 0.1})
    for top in (None, 4):
        queue = api.score(sites, tmp_path / "run", top=top)["bank-01"]
        skipped = queue.loc[queue.alert == 1, "reason.1"].str.startswith("no reasons beyond")
        assert len(skipped) > 2 and skipped.sum() == (0 if top else len(skipped) - 2)
        assert not skipped[:2].any()


def test_an_interrupted_run_leaves_no_rows_behind(sites, tmp_path, monkeypatch):
    read, tidied, slow = context.read_ledger, threading.Event(), []

    def read_slowly(folder, spec):
        slow.append(threading.current_thread())
        if len(slow) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        tidied.wait(60)
        return read(folder, spec)

    monkeypatch.setattr(context, "read_ledger", read_slowly)
    monkeypatch.setattr(host, "ROOM", 0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        api.train(sites, tmp_path / "run", QUICK)
    signal.signal(signal.SIGINT, previous)
    tidied.set()
    for thread in slow:
        thread.join()
    assert not list(tmp_path.iterdir())


def test_areas_of_a_sample_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, scores, counts = rng.integers(2, size=200), rng.integers(12, size=200), rng.random(200)
    metrics = average_precision_score, roc_auc_score
    wanted = [metric(labels, scores, sample_weight=counts) for metric in metrics]
    assert areas(labels * 1.0, scores * 1.0, counts) == pytest.approx(wanted)


def test_sampled_rounds_estimate_the_whole_and_final_figures_use_every_row(sites, tmp_path):
    frozen = {"learning-rate": 1e-12, "rounds": 1, "trees": True, "positive-weight": 5}
    whole, sampled = (
        run_inline(sites, tmp_path / str(size), frozen | {"sample-size": size})[0]
        for size in (0, 150)
    )
    for figure in ("loss", "validation_loss"):
        estimate, exact = (run["rounds"][0][figure] for run in (sampled, whole))
        assert estimate != exact and estimate == pytest.approx(exact, rel=0.05)
    for name, site in whole["sites"].items():
        for split in ("validation", "test"):
            assert sampled["sites"][name][split]["rows"] == site[split]["rows"] > 150


@pytest.mark.parametrize("shared", [False, True])
def test_a_store_writes_when_it_is_shared_or_outgrows_its_room(tmp_path, shared):
    value = {"numbers": np.arange(500.0)[::2], "ids": pa.array(["007", None]), "none": np.empty(0)}
    small, large = Key("small"), Key("large", Lifetime.FITTING)
    store = Store(tmp_path, room=10_000, shared=shared)
    store.put(small, value)
    assert (tmp_path / "small").exists() == shared
    store.put(large, np.ones((100, 100)))
    for reader in (store, Store(tmp_path)):
        again = reader.get(small)
        assert np.array_equal(again["numbers"], value["numbers"]) and again["ids"] == value["ids"]
        assert reader.get(large).sum() == 10_000 and not reader.get(large).flags.writeable
    store.cached(large.of("a column's long name" * 20), list)  # no file can have such a name
    store.forget(Lifetime.FITTING)
    assert [path.name for path in tmp_path.iterdir()] == ["small"]


@pytest.mark.parametrize("room", [0, 10_000])
def test_what_one_process_replaces_or_forgets_is_so_for_the_others(tmp_path, room):
    key = Key("totals", Lifetime.SKETCHING)
    one, other = (Store(tmp_path, room, shared=True) for _ in range(2))
    for value in range(3):
        one.put(key, np.full(9, value))
        other.catch_up()
        assert one.get(key)[0] == other.get(key)[0] == value
    Store(tmp_path, room, shared=True).forget(Lifetime.SKETCHING)
    other.catch_up()
    with pytest.raises(KeyError):
        other.get(key)


def test_sites_kept_on_disk_give_the_same_alerts_and_leave_nothing(sites, tmp_path, monkeypatch):
    written, write = [], Store._write
    monkeypatch.setattr(Store, "_write", lambda self, key: (written.append(key), write(self, key)))
    for name, room in (("memory", host.ROOM), ("disk", 0)):
        assert not written
        monkeypatch.setattr(host, "ROOM", room)
        api.train(sites, tmp_path / name, QUICK | {"exchange": "stale"})
        api.write_scores(sites, tmp_path / name, tmp_path / f"{name}-alerts", top=5)
    assert written and not list(tmp_path.rglob("scratch"))
    for site in sites.iterdir():
        files = (tmp_path / f"{name}-alerts" / f"{site.name}.csv" for name in ("memory", "disk"))
        assert filecmp.cmp(*files, shallow=False)


def test_activations_are_bounded_by_the_batch_even_beside_hubs(tmp_path, monkeypatch):
    generate_sites(tmp_path / "sites", banks=1, accounts=3000, transfers=9000, hubs=2)
    rows, stage = [], Network.stage

    def counted(network, earlier, batch, dropout):
        rows.append(len(batch.x))
        return stage(network, earlier, batch, dropout)

    monkeypatch.setattr(Network, "stage", counted)
    monkeypatch.setattr(network_scorer, "ROWS_AT_ONCE", 64)
    settings = {"rounds": 1, "batch-size": 64, "neighbours": 3, "history": 2, "trees": False}
    api.train(tmp_path / "sites", tmp_path / "run", QUICK | settings)
    api.write_scores(tmp_path / "sites", tmp_path / "run", tmp_path / "alerts", top=3)
    assert 64 < max(rows) <= 64 * (1 + 3 + 2)


def test_no_site_is_read_or_prepared_twice_whichever_process_is_asked(sites, tmp_path, monkeypatch):
    calls = Counter()

    def count(owner, name, as_name=None):
        def counted(*arguments, **options):
            calls[as_name or name] += 1
            return original(*arguments, **options)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    count(context, "read_ledger")
    count(EarlierRows, "compute", "earlier rows")
    count(Activity, "compute", "activity")
    count(inputs, "graph_of")
    count(own_trees, "search_trees")

    def in_turn(roster, first):
        hosts = cycle([host.Host(find_sites(sites), tmp_path, shared=True) for _ in range(3)])
        first.handle = lambda *request: next(hosts).handle(*request)

    run_inline(sites, tmp_path, {"rounds": 3, "trees": True, "exchange": "stale"}, in_turn)
    assert calls == dict.fromkeys(("read_ledger", "earlier rows", "search_trees"), 3) | {
        "activity": 9,
        "graph_of": 9,
    }


def test_workers_behind_one_node_give_the_inline_model(sites, tmp_path):
    settings = QUICK | {"batch-size": 32, "exchange": "stale", "trees": False}
    paths = {"sites": str(sites), "out": str(tmp_path / "flower")}
    simulate(
        Config.from_settings(settings | paths).settings(),
        nodes=2,
        workers=1,
        listener=Listener(print),
    )
    api.train(sites, tmp_path / "inline", settings)
    models = (tmp_path / run / "model.safetensors" for run in ("flower", "inline"))
    assert filecmp.cmp(*models, shallow=False)
