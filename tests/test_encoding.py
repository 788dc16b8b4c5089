"""What the federation settles from sums: the encoding and the cuts in time."""

import numpy as np
import pandas as pd
import pytest
from books import run_inline, write_site
from sklearn.metrics import average_precision_score, roc_auc_score

from fedgat_app.data.ledger import TEST, TRAIN
from fedgat_app.detector.head import Head, LabelledLogits
from fedgat_app.detector.trees import Examples, fit_trees, tree_logits
from fedgat_app.errors import FedGATError
from fedgat_app.features.events import link_events, topological_depth, transfer_events
from fedgat_app.metrics import areas

KEYS = {"id": "id", "label": "y", "time": "t"}


def table(seed, rows=500, first=0, **columns):
    rng = np.random.default_rng(seed)
    base = {
        "id": np.arange(rows),
        "y": rng.integers(2, size=rows),
        "t": first + np.arange(rows) // 5,
    }
    return pd.DataFrame(base | columns)


def prepared(tmp_path, tables, settings=None):
    for name, (rows, keys) in tables.items():
        write_site(tmp_path / "sites" / name, (rows, KEYS | keys))
    return run_inline(tmp_path / "sites", tmp_path / "run", {"rounds": 0} | (settings or {}))


def column(context, name):
    """By id."""
    order = np.argsort([int(i) for i in context.ledger.nodes.ids.to_pylist()])
    return context.inputs.graph(TEST).x[order, context.inputs.encoding.nodes.names.index(name)]


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1.7e9, 1e5), (0, 1e-5), (-3e12, 1e12)])
def test_means_and_knots_are_those_of_the_pooled_training_rows(tmp_path, centre, spread):
    values = centre + spread * np.random.default_rng(0).normal(size=(2, 500))
    tables = {n: (table(0, v=v), {"features": ["v"]}) for n, v in zip("ab", values, strict=True)}
    pooled = values[:, :300].ravel()
    contexts = prepared(tmp_path / "plain", tables, {"bins": 0})[1]
    mean, deviation = contexts["a"].inputs.encoding.nodes.numbers["v"]
    assert (mean - pooled.mean()) / spread == pytest.approx(0, abs=1e-5)
    assert deviation == pytest.approx(pooled.std(), rel=1e-5)
    knots = prepared(tmp_path / "binned", tables, {"bins": 4})[1][
        "a"
    ].inputs.encoding.nodes.numbers["v"]
    assert not set(knots) & set(pooled) and knots[0] < pooled.min() and pooled.max() <= knots[-1]
    if centre != 1.7e9:  # knots resolve one part in 4,096 of a value
        shares = [(pooled <= knot).mean() for knot in knots]
        assert all(np.abs(np.subtract(shares, wanted)).min() < 0.01 for wanted in (0.25, 0.5, 0.75))


def test_categories_agree_across_sites_and_a_missing_column_is_blank(tmp_path):
    a = table(0, c=["x", "y", "", "z", "z"] * 100, v=[0, np.nan, 1, 2, 3] * 100)
    b = table(1, C=["Z", "y", "X", "y", "y"] * 100)
    b.loc[499, "C"] = "new in the test period"
    tables = {"a": (a, {"categories": ["c"], "features": ["v"]}), "b": (b, {"categories": ["C"]})}
    contexts = prepared(tmp_path, tables)[1]
    (x, y, blank, z, _), at_b = column(contexts["a"], "c")[:5], column(contexts["b"], "c")
    assert list(at_b[:3]) == [z, y, x] and len({x, y, z, blank, at_b[499]}) == 5
    zero, missing = column(contexts["a"], "v")[:2]
    assert zero != missing and set(column(contexts["b"], "v")) == {missing}


def test_sites_share_cuts_that_never_divide_a_timestamp(tmp_path):
    metrics, contexts, _ = prepared(tmp_path, {"a": (table(0), {}), "b": (table(1, first=20), {})})
    split = {"kind": "shared", "train_until": "69", "validate_until": "89", "test_until": "119"}
    assert [site["split"] for site in metrics["sites"].values()] == [split, split]
    assert sum(np.bincount(context.data.split) for context in contexts.values()).tolist() == [
        600,
        200,
        200,
    ]


def test_disjoint_periods_are_cut_site_by_site(tmp_path):
    metrics, contexts, _ = prepared(tmp_path, {"a": (table(0), {}), "b": (table(1, first=100), {})})
    assert metrics["split"]["kind"] == "per-site"
    assert [np.bincount(context.data.split).tolist() for context in contexts.values()] == [
        [300, 100, 100]
    ] * 2


def test_cuts_by_hand_are_inclusive(tmp_path):
    contexts = prepared(tmp_path, {"a": (table(0), {})}, {"train-until": 9, "validate-until": 29})[
        1
    ]
    assert np.bincount(contexts["a"].data.split).tolist() == [50, 100, 350]


def test_one_timestamp_is_split_at_random_unless_time_was_asked_for(tmp_path):
    tables = {"a": (table(0, t=7), {})}
    metrics, contexts, _ = prepared(tmp_path / "auto", tables)
    assert metrics["split"]["kind"] == "random"
    assert np.bincount(contexts["a"].data.split) == pytest.approx([300, 100, 100], abs=30)
    with pytest.raises(FedGATError, match="a cannot be split by time"):
        prepared(tmp_path / "shared", tables, {"split": "shared"})


def test_accounts_opened_before_any_transfer_are_split_at_random(tmp_path):
    edges = pd.DataFrame({"s": np.arange(400), "d": np.arange(400) + 1, "t": 1000 + np.arange(400)})
    keys = {"source": "s", "target": "d", "time": "t"}
    write_site(tmp_path / "a", (table(0), KEYS), (edges, keys))
    metrics, contexts, _ = run_inline(tmp_path / "a", tmp_path / "run", {"rounds": 0})
    assert metrics["split"]["kind"] == "random" and contexts["a"].features.transfers(TRAIN).all()


def test_an_untimed_history_has_payers_first_and_by_depth():
    source, target = np.array([3, 2, 0, 1, 0]), np.array([4, 3, 1, 2, 3])
    assert topological_depth(source, target, 5).tolist() == [0, 1, 2, 3, 4]
    events = transfer_events(
        source, target, time=None, amount=None, node_time=np.zeros(5), by_depth=True
    )
    assert events.other[events.node == 3].tolist() == [0, 2, 4]


def test_links_are_bounded_and_look_strictly_backwards():
    time = np.arange(1000) // 2 * 1.0
    [events] = link_events([np.zeros(1000, np.int64)], time, np.arange(1000, dtype=np.uint64))
    assert np.bincount(events.node).max() == 5 and len(events) > 4900
    assert (time[events.other] < time[events.node]).all()


@pytest.mark.parametrize("seed", range(3))
def test_areas_equal_scikit_learns_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.integers(2, size=200) * 1.0, rng.integers(12, size=200) * 1.0
    wanted = average_precision_score(labels, scores), roc_auc_score(labels, scores)
    assert areas(np.append(labels, np.nan), np.append(scores, 99)) == pytest.approx(wanted)


def test_the_threshold_is_the_best_f1_or_keeps_to_a_cap_on_fpr():
    logits, labels = np.arange(8.0)[::-1], np.array([1, 0, 1, 1, 0, 0, 0, 0], np.float32)
    head = Head()
    for cap, alerts in ((0, 4), (0.1, 1), (0.4, 5)):
        head.choose_threshold(logits, labels, cap)
        assert np.sum(logits >= head.threshold) == alerts


def test_a_detector_with_no_skill_does_not_flood_the_queue():
    logits, labels = np.arange(1000.0), (np.arange(1000) % 100 == 0).astype(np.float32)
    head = Head()
    head.choose_threshold(logits, labels, 0)
    assert 0 < np.sum(logits >= head.threshold) <= 5 * labels.sum()
    head.choose_threshold(tied := logits.clip(max=100), labels, 0)
    assert not np.any(tied >= head.threshold)


def judged(network, trees, labels):
    return LabelledLogits(network, trees, labels, np.ones(len(labels)))


def test_the_blend_calibrates():
    rng = np.random.default_rng(0)
    true = rng.normal(-2, 2, 20_000)
    labels = (rng.random(len(true)) < 1 / (1 + np.exp(-true))).astype(np.float32)
    head = Head()
    head.calibrate_network(judged(2 * true + 3, np.zeros(len(true)), labels))
    assert (head.network_weight, head.bias) == pytest.approx((0.5, -1.5), abs=0.06)


def test_a_site_falls_back_on_its_trees_when_the_blend_ranks_worse():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2)).astype(np.float32)
    labels = (x[:, 0] + rng.normal(size=4000) > 2).astype(np.float32)
    examples = Examples(x, labels, np.ones(len(x)))
    trees = fit_trees(examples, examples, [False] * 2, seed=0, threads=1, max_depth=1)
    helpful, misleading, alone = Head(), Head(), tree_logits(trees, x)
    helpful.blend(judged(2 * labels + x[:, 1], alone, labels))
    assert helpful.network_weight > 0.5
    # Right about the many easy rows, which a regression rewards, and wrong at the top.
    network = np.where(x[:, 0] > 1, -0.3, 1) * (2 * labels - 1) + 0.5 * x[:, 1]
    misleading.blend(judged(network, alone, labels))
    assert areas(labels, misleading.logits(network, alone))[0] == areas(labels, alone)[0]
    assert misleading.network_weight == 0
    # With too few cases to choose by, training rows can lower the network's share, not raise it.
    few = judged(2 * labels[:100] + x[:100, 1], alone[:100], labels[:100])
    helpful.blend(few, judged(9 * labels, alone, labels))
    assert helpful.network_weight == helpful.tree_weight > 0
    helpful.blend(few, judged(-2 * labels + x[:, 1], alone, labels))
    assert helpful.network_weight == 0
