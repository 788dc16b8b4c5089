"""What a coordinator that reads everything can learn, and what the sites record of it."""

import hashlib
import json
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from tapped import Tap, deploy, score

from fedgat_app.data.generate import generate_sites
from fedgat_app.data.quantiles import FIXED_EDGES, Tally
from fedgat_app.errors import FedGATError, SiteFailed
from fedgat_app.features.encoding import fit_numbers
from fedgat_app.federation.strategy import FedGAT
from fedgat_app.protocol import masking, sums
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.clear import ColumnNames, Description, Greeting, ScoringFacts, Topology
from fedgat_app.protocol.envelope import Reply
from fedgat_app.protocol.sealing import Session
from fedgat_app.protocol.wire import pack, unpack
from fedgat_app.site import egress

BANKS = ["bank-01", "bank-02", "bank-03"]
ID, CATEGORY, AMOUNT = "marker-account-", "marker-category", 27182.81
TEXTS = [ID.encode(), CATEGORY.encode(), str(AMOUNT).encode()]
LONG = [
    number.astype(order + number.dtype.char).tobytes()
    for number in (np.array([AMOUNT]), sums.encode({sums.UPDATE: np.array([AMOUNT])})["update"])
    for order in "<>"
]
SHORT = [np.array([AMOUNT], order + "f4").tobytes() for order in "<>"]
SKETCHES = {"sketch-size": 64, "derived-features": True}
MODES = {
    "none": {},
    "sketch": {"exchange": "sketch"} | SKETCHES,
    "auto": {"exchange": "auto", "sketch-size": 64},
    "stale": {"exchange": "stale"},
    "forward": {"exchange": "forward"},
    "full": {"exchange": "full", "sketch-size": 64},
    "sync": {"exchange": "full", "strategy": "sync", "bins": 0},
}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Every account id is a marker, as are a category and an amount of the first bank."""
    folder = tmp_path_factory.mktemp("marked") / "sites"
    generate_sites(folder, banks=3, accounts=150, transfers=500)
    for path in folder.glob("*/*.csv"):
        table = pd.read_csv(path, dtype=str).replace(r"^A(\d{8})$", ID + r"\1", regex=True)
        if path.parent.name == BANKS[0]:
            columns = ["amount", "channel"] if "amount" in table else ["balance", "segment"]
            table.loc[::4, columns] = [str(AMOUNT), CATEGORY]
        table.to_csv(path, index=False)
    return folder


@pytest.fixture(scope="module")
def trained(sites, tmp_path_factory):
    @cache
    def train(mode, masked=True):
        settings = MODES[mode] | ({} if masked else {"secure-aggregation": False})
        return Tap(sites, tmp_path_factory.mktemp("run")).train(settings)

    return train


def changed(sites, tmp_path, policy):
    copy = shutil.copytree(sites, tmp_path / "sites")
    path = copy / BANKS[0] / "site.toml"
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | {"policy": policy}))
    return copy


def uploads(tap):
    """Each sum's uploads by site, with the self-masks off, as the coordinator can take them."""
    latest = {}
    for trip in tap.trips:
        reply = trip.reply
        if isinstance(trip.request.job, m.Reveal):
            if latest:
                yield {site: masking.unmask(y, [reply.clear[site]]) for site, y in latest.items()}
            latest = {}
        elif reply.sum:
            latest[trip.site] = reply.sum
            if not reply.masked and len(latest) == len(BANKS):
                yield latest
                latest = {}


def markers_seen(tap):
    """Four bytes would turn up in ciphertext by chance, so those are sought in all else."""
    readable = [pack([t.request.job, t.reply.clear, t.reply.error]) for t in tap.trips]
    for total in map(sums.add, uploads(tap)):
        readable += [pack(total), pack({name: part / sums.ONE for name, part in total.items()})]
    readable += [path.read_bytes() for path in tap.folder.iterdir() if path.is_file()]
    readable = b"".join(readable) + str(tap.said).encode()
    everything = b"".join(trip.data for trip in tap.trips) + readable
    return {x for x in TEXTS + LONG if x in everything} | {x for x in SHORT if x in readable}


@pytest.mark.parametrize("mode", ["full", "sync"])
def test_the_model_is_the_same_with_masking_on_and_off(trained, mode):
    on, off = trained(mode), trained(mode, masked=False)
    assert on.asked(m.Reveal) and not off.asked(m.Reveal)
    assert on.model() == off.model()
    assert on.metrics["sites"] == off.metrics["sites"]


@pytest.mark.parametrize("mode", MODES)
def test_no_marker_reaches_the_coordinator_and_every_sum_is_masked(trained, mode):
    tap = trained(mode)
    assert not markers_seen(tap)
    assert {trip.reply.masked for trip in tap.trips if trip.reply.sum} == {True}
    assert any(trip.reply.waiting for trip in tap.trips) == (mode != "none")


def test_no_marker_reaches_the_coordinator_in_scoring(sites, trained, tmp_path):
    tap = score(sites, trained("full").folder, tmp_path)
    assert not markers_seen(tap) and any(trip.reply.waiting for trip in tap.trips)
    assert ID in (tmp_path / f"{BANKS[0]}.csv").read_text()


def test_the_search_finds_markers_where_nothing_is_sealed(sites, tmp_path, monkeypatch):
    for method in ("seal", "open"):
        monkeypatch.setattr(Session, method, lambda self, peer, place, data: data)
    tap = Tap(sites, tmp_path).train({"exchange": "stale", "rounds": 0})
    assert markers_seen(tap) == {ID.encode()}
    tap.trips[0].data = pack(Reply(clear=[AMOUNT, np.array([AMOUNT], np.float32)]))
    assert len(markers_seen(tap)) == 3


def test_the_coordinator_relays_no_vector_that_it_could_read(sites, tmp_path, monkeypatch):
    letters, seal = [], Session.seal

    def watched(self, peer, place, data):
        letters.extend([data] * (place[0] == "mail"))
        return seal(self, peer, place, data)

    monkeypatch.setattr(Session, "seal", watched)
    tap = Tap(sites, tmp_path).train(MODES["full"] | {"rounds": 1})
    seen = b"".join(trip.data for trip in tap.trips if not trip.reply.sum)
    assert len(letters) == sum(len(t.reply.to) for t in tap.trips if t.reply.waiting) > 0
    assert not any(letter[len(letter) // 2 :] in seen for letter in letters)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("transfers.csv", str(AMOUNT), CATEGORY),
        ("accounts.csv", ",0\n", f",{CATEGORY}\n"),
        ("site.toml", '"segment"', f'"{CATEGORY}"'),
        ("site.toml", "[policy]", f"[policy]\n{CATEGORY} = 1"),
    ],
)
def test_the_cause_of_a_failure_stays_at_the_site(sites, tmp_path, file, old, new):
    tap = Tap(shutil.copytree(sites, tmp_path / "sites"), tmp_path / "run")
    path = tmp_path / "sites" / BANKS[0] / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(SiteFailed, match=BANKS[0]):
        tap.train()
    assert not markers_seen(tap)
    assert CATEGORY in (tmp_path / "run/sites" / BANKS[0] / "error.log").read_text()
    assert_recorded(tap)


def test_a_reply_that_cannot_be_packed_is_a_site_error(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("fedgat_app.site.jobs.describe.topology_of", lambda *graph: {CATEGORY})
    tap = Tap(sites, tmp_path)
    with pytest.raises(SiteFailed):
        tap.train()
    assert_recorded(tap)


def test_a_request_that_a_site_cannot_read_is_refused_at_once(sites, tmp_path):
    tap = Tap(sites, tmp_path, down=lambda site, request: {"\0type": "FromAnotherRelease"})
    with pytest.raises(FedGATError, match="bank-01 refused: it cannot read the request"):
        tap.train()


@pytest.mark.parametrize(("mode", "part"), [("full", "update"), ("sync", "gradient")])
def test_no_upload_correlates_with_its_update_unless_masking_is_off(trained, mode, part):
    def with_self_masks(tap):
        return [trip.reply.sum[part] for trip in tap.trips if part in trip.reply.sum]

    def without(tap):
        return [y[part] for by_site in uploads(tap) for y in by_site.values() if part in y]

    def between_rounds(tap):  # a mask that was used again would cancel here
        return np.subtract(without(tap)[len(BANKS) :], without(tap)[: -len(BANKS)])

    on, off = trained(mode), trained(mode, masked=False)
    for view in (with_self_masks, without, between_rounds):
        assert len(view(on)) >= len(BANKS)
        for masked, update in zip(view(on), view(off), strict=True):
            for bits in (np.int64, np.int32):  # a mask must cover the low bits too
                correlation = np.corrcoef(masked.astype(bits), update.astype(bits))[0, 1]
                assert abs(correlation) < 6 / np.sqrt(len(update))


def test_unmasked_uploads_are_the_sites_updates(trained):
    tap = trained("full", masked=False)
    first, second = (
        next(t.request.job for t in tap.asked(m.Round) if t.request.job.number == n) for n in (1, 2)
    )
    updates = next(by_site for by_site in uploads(tap) if "update" in by_site[BANKS[0]])
    for upload in updates.values():
        assert np.corrcoef(upload["update"], second.weights - first.weights)[0, 1] > 0.2


def test_histograms_do_not_close_in_on_a_lone_value():
    values = np.append(np.random.default_rng(0).uniform(100, 200, 150), AMOUNT)
    tally, asked = Tally(values, np.zeros(len(values), bool)), []

    def count(edges):
        asked.extend(edges[0])
        return tally.at_or_below(edges[0])[None]

    [knots] = fit_numbers(1, 4, count, None)
    assert {edge for edge in asked if edge > 1000} <= set(FIXED_EDGES)
    assert np.abs(knots - np.median(values)).min() < 1  # while full bins are still cut


@pytest.mark.parametrize(
    ("policy", "settings", "reason"),
    [
        ({"min-group": 4}, {}, r"\(min-group\) needs 4 sites in a sum, not 3"),
        ({"allow-unmasked": False}, {"secure-aggregation": False}, r"\(allow-unmasked\) refuses"),
    ],
)
def test_a_sum_beyond_the_policy_is_refused_before_any_reading(
    sites, tmp_path, policy, settings, reason
):
    tap = Tap(changed(sites, tmp_path, policy), tmp_path / "run")
    with pytest.raises(FedGATError, match=f"Site bank-01 refused: its policy {reason}"):
        tap.train(settings)
    assert not tap.asked(m.Describe)


@pytest.mark.parametrize("policy", [{}, {"exchange": ["bank-02"]}])
def test_a_coordinator_cannot_widen_a_sites_partners(sites, tmp_path, policy):
    def widen(site, request):
        if not isinstance(request.job, m.Agree):
            return request
        plan = replace(request.job.plan, partners=sorted(set(BANKS) - {site}))
        return replace(request, job=m.Agree(plan))

    tap = Tap(changed(sites, tmp_path, policy), tmp_path / "run", down=widen)
    with pytest.raises(FedGATError, match=r"bank-01 refused: .* no exchange with .*bank-03"):
        tap.train({"exchange": "stale"})
    assert not any(t.reply.to for t in tap.asked(m.Agree) if t.site == BANKS[0])


def test_a_deployed_site_keeps_the_metrics_that_it_does_not_share(sites, tmp_path):
    sites = changed(sites, tmp_path, {"share-metrics": False})
    tap = deploy(Tap(sites, tmp_path / "run")).train({"rounds": 1})
    assert [trip.reply.clear is None for trip in tap.asked(m.Finish)] == [True, False, False]


def test_a_deployed_site_does_not_keep_a_plan_that_it_refused(sites, tmp_path):
    tap = deploy(Tap(sites, tmp_path))
    with pytest.raises(FedGATError, match="not inside the approved app"):
        tap.train({"model": "elsewhere:Model"})
    with pytest.raises(KeyError):
        _ = tap.host.sites[BANKS[0]].context.config


class Median(FedGAT):
    needs_single_updates = True

    def combine(self, answers):
        self.say(f"Read {len(answers.each)} updates.")
        return np.median([parts["update"] for parts in answers.each.values()], axis=0)


def test_single_updates_need_masking_off_and_every_sites_consent(sites, tmp_path):
    median = {"strategy": f"{__name__}:Median", "rounds": 1}
    unmasked = median | {"secure-aggregation": False}
    with pytest.raises(FedGATError, match="needs secure-aggregation=false"):
        Tap(sites, tmp_path / "masked").train(median)
    with pytest.raises(FedGATError, match="allow-unmasked"):
        deploy(Tap(sites, tmp_path / "deployed")).train(unmasked)
    assert "Read 3 updates." in Tap(sites, tmp_path / "open").train(unmasked).said


def test_a_run_says_when_a_sum_hides_too_little(sites, trained, tmp_path):
    assert not any("update" in line for line in trained("none").said)
    sites = shutil.copytree(sites, tmp_path / "sites")
    path = sites / BANKS[2] / "accounts.csv"
    pd.read_csv(path).assign(is_laundering=None).to_csv(path, index=False)
    said = Tap(sites, tmp_path / "unlabelled").train({"rounds": 1}).said
    assert any("Only bank-01 and bank-02 can train" in line for line in said)
    shutil.rmtree(path.parent)
    said = Tap(sites, tmp_path / "two").train({"rounds": 0}).said
    assert any("each can work out the other's update" in line for line in said)


def log_of(tap, site):
    lines = (tap.folder / "sites" / site / egress.EGRESS_FILE).read_text().splitlines()
    return [json.loads(line) for line in lines]


def assert_recorded(tap):
    for site in BANKS:
        log = iter(log_of(tap, site))
        for trip in (trip for trip in tap.trips if trip.site == site):
            reply, summed = trip.reply, "masked" if trip.reply.masked else "clear"
            parts = [("coordinator", summed, values.tobytes()) for values in reply.sum.values()]
            parts += [(to, "sealed", data) for to, data in reply.to.items()]
            parts += [("coordinator", "clear", trip.data)]
            entries = [next(log) for _ in parts]
            assert sum(entry["bytes"] for entry in entries) == len(trip.data)
            assert [(e["to"], e["protection"], e["sha256"]) for e in entries] == [
                (to, protection, hashlib.sha256(data).hexdigest()) for to, protection, data in parts
            ]
            if trip.request.job:
                assert entries[0]["kind"].startswith(f"{type(trip.request.job).__name__}.")
        assert not list(log)


@pytest.mark.parametrize("masked", [True, False])
def test_the_egress_log_adds_up_to_what_was_carried(trained, masked):
    assert_recorded(trained("full") if masked else trained("full", masked=False))


def test_a_reply_that_cannot_be_recorded_is_not_sent(sites, tmp_path):
    (tmp_path / "sites" / BANKS[0] / egress.EGRESS_FILE).mkdir(parents=True)
    tap = Tap(sites, tmp_path)
    with pytest.raises(FedGATError, match="so it sends nothing") as raised:
        tap.train()
    assert not tap.trips and str(tmp_path) not in str(raised.value)


def test_a_line_cut_short_costs_no_other(tmp_path):
    log, reply = tmp_path / egress.EGRESS_FILE, Reply(to={"coordinator": b"12345"}, waiting=True)
    log.write_text('{"format": 1, "ti')
    egress.record(tmp_path, "Agree", reply, pack(reply))
    rows, remarks = egress.summarise(log)
    assert rows == [
        ["clear", "coordinator", "Agree.clear", 1, len(pack(reply)) - 5],
        ["sealed", "site coordinator", "Agree.mail", 1, 5],
    ]
    assert remarks[-1] == "Lines that could not be read: 1."
    log.write_text('{"format": 2}')
    with pytest.raises(FedGATError, match="later release"):
        egress.summarise(log)


def test_audit_totals_each_sites_log(trained, tmp_path):
    def audit(path):
        command = [Path(sys.executable).with_name("fedgat"), "audit", path]
        return subprocess.run(command, capture_output=True, text=True)

    tap = trained("full")
    done = audit(tap.folder)
    assert done.returncode == 0 and "Round.update" in done.stdout
    for site in BANKS:
        totals = pd.DataFrame(log_of(tap, site)).groupby("protection").bytes.sum()
        line = ", ".join(f"{totals[p]:,} bytes {p}" for p in ("masked", "sealed", "clear"))
        assert line in done.stdout
    empty = audit(tmp_path)
    assert empty.returncode and "no egress.jsonl" in empty.stderr


def test_the_threat_model_names_every_value_in_the_clear(sites, trained, tmp_path):
    def keys(value):
        items = value.items() if isinstance(value, dict) else ()
        return {name for key, inner in items for name in (key, *keys(inner))}

    kinds = (Reply, Greeting, Description, Topology, ColumnNames, ScoringFacts)
    names = {field.name for kind in kinds for field in fields(kind)}
    tap = trained("full")
    for trip in tap.trips + score(sites, tap.folder, tmp_path).trips:
        clear = unpack(trip.data).clear
        assert clear is None or isinstance(clear, (dict, *kinds))
        names |= keys(clear) - set(BANKS)
    names |= {type(trip.request.job).__name__ for trip in tap.trips if trip.reply.sum} - {
        "NoneType"
    }
    page = (Path(__file__).parents[1] / "docs/privacy.md").read_text(encoding="utf-8")
    assert not {name for name in names if f"`{name}`" not in page}
