"""Sites that drop out, answer late or fail, and mail that goes wrong, in whole runs."""

import tomllib
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w
from books import write_site
from tapped import Tap

from fedgat_app.data.generate import generate_sites
from fedgat_app.errors import FedGATError, SiteFailed
from fedgat_app.federation.strategy import FedGAT
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.clear import Greeting
from fedgat_app.protocol.envelope import SITE_ERROR, Reply
from fedgat_app.protocol.sealing import new_private_key, public_key
from fedgat_app.protocol.wire import pack
from fedgat_app.storage.checkpoints import Checkpoints

A, B, C, D = BANKS = ["bank-01", "bank-02", "bank-03", "bank-04"]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("banks") / "sites"
    generate_sites(folder, banks=4, accounts=120, transfers=300)
    for path in folder.glob("*/site.toml"):  # counting categories is most of a small run
        site = tomllib.loads(path.read_text())
        del site["nodes"]["categories"], site["edges"]["categories"]
        path.write_text(tomli_w.dumps(site))
    return folder


@pytest.fixture(scope="module")
def whole(sites, tmp_path_factory):
    return Tap(sites, tmp_path_factory.mktemp("whole")).train()


@pytest.fixture(scope="module")
def without_d(sites, tmp_path_factory):
    """A run that D leaves before it trains round 2."""
    tap = Tap(sites, tmp_path_factory.mktemp("without"), down=leaving({D: (2, m.Round)}))
    return tap.train({"quorum": 3})


def phases(wanted):
    """A test for requests: is this the site's (round, kind of job), where None is mail?"""
    number = 0

    def is_wanted(site, request):
        nonlocal number
        number = request.job.number if isinstance(request.job, m.Round) else number
        return wanted.get(site) == (number, request.job and type(request.job))

    return is_wanted


def leaving(when, for_good=True):
    is_wanted, gone = phases(when), set()

    def down(site, request):
        if is_wanted(site, request):
            gone.add(site)
            return None
        return None if for_good and site in gone else request

    return down


def unheard(sites, phase):
    is_lost = phases(dict.fromkeys(sites, phase))
    return lambda trip: [] if is_lost(trip.site, trip.request) else [trip.data]


def revealed_groups(*taps):
    """For each round, the groups over which a reveal of it was asked."""
    groups = defaultdict(set)
    for tap in taps:
        rounds = {trip.request.trip: trip.request.job.number for trip in tap.asked(m.Round)}
        for trip in tap.asked(m.Reveal):
            if job := rounds.get(trip.request.job.serial):
                groups[job].add(tuple(sorted([trip.site, *trip.request.job.sealed])))
    return groups


@pytest.mark.parametrize(
    ("phase", "settings"),
    [
        ((0, m.Greet), {}),
        ((0, m.Join), {}),
        ((2, m.Round), {}),
        ((2, m.Reveal), {}),
        ((2, None), {"exchange": "stale"}),
        # A quorum helps neither before training, nor where partners wait for embeddings.
        ((0, m.Greet), {"quorum": 3}),
        ((0, m.CountValues), {"quorum": 3}),
        ((2, None), {"exchange": "stale", "quorum": 3}),
    ],
)
def test_a_drop_stops_a_run_that_needs_every_site(sites, tmp_path, phase, settings):
    tap = Tap(sites, tmp_path, down=leaving({D: phase}))
    with pytest.raises(FedGATError, match=f"No reply from {D}"):
        tap.train(settings)
    assert all(len(trip.request.job.sealed) == 3 for trip in tap.asked(m.Reveal))
    assert len(tap.asked(m.Join)) <= len(BANKS) and not (tmp_path / "metrics.json").exists()


def test_after_a_drop_the_survivors_upload_again_with_fresh_masks(sites, without_d, tmp_path):
    assert revealed_groups(without_d) == {1: {(A, B, C, D)}, 2: {(A, B, C)}, 3: {(A, B, C)}}
    assert [entry.get("absent") for entry in without_d.metrics["rounds"]] == [None, [D]]
    fresh = [trip.reply.clear.fresh for trip in without_d.asked(m.Greet)]
    assert len(set(fresh)) == len(fresh) > len(BANKS)
    plain = Tap(sites, tmp_path, down=leaving({D: (2, m.Round)}))
    plain.train({"quorum": 3, "secure-aggregation": False})
    assert losses(plain) == losses(without_d)


def losses(tap):
    return [entry["loss"] for entry in tap.metrics["rounds"]]


@pytest.mark.parametrize("phase", [m.Greet, m.Join])
def test_a_second_drop_while_regrouping(sites, tmp_path, phase):
    when = {D: (2, m.Round), C: (2, phase)}
    tap = Tap(sites, tmp_path / "two", down=leaving(when)).train({"quorum": 2})
    assert revealed_groups(tap)[2] == {(A, B)}
    assert any("no longer hides" in line for line in tap.said)
    with pytest.raises(FedGATError, match=f"No reply from {C}.* needs 3 sites"):
        Tap(sites, tmp_path / "three", down=leaving(when)).train({"quorum": 3})


def test_a_drop_during_a_reveal_loses_nothing(sites, whole, tmp_path):
    down = leaving(dict.fromkeys([A, B, C], (2, m.Reveal)), for_good=False)
    tap = Tap(sites, tmp_path, down=down).train({"quorum": 3})
    assert losses(tap) == losses(whole) and len(tap.asked(m.Round)) == len(whole.asked(m.Round))


def test_a_late_upload_is_never_unmasked_and_its_site_returns(sites, without_d, tmp_path):
    held = []

    def late(trip):
        job = trip.request.job
        if trip.site == D and isinstance(job, m.Round) and job.number == 2:
            held.append(trip)
            return []
        return [trip.data, *(old.data for old in held if trip.site == D)]

    tap = Tap(sites, tmp_path, up=late).train({"quorum": 3})
    assert held[0].request.trip not in {trip.request.job.serial for trip in tap.asked(m.Reveal)}
    assert revealed_groups(tap) == {1: {(A, B, C, D)}, 2: {(A, B, C)}, 3: {(A, B, C, D)}}
    assert weights_after(tap, 2) == weights_after(without_d, 2)


def weights_after(tap, number):
    jobs = (trip.request.job for trip in tap.asked(m.Round))
    return next(job.weights.tobytes() for job in jobs if job.number == number + 1)


def test_a_sum_is_not_tried_again_when_every_reveal_is_lost(sites, tmp_path):
    first = Tap(sites, tmp_path, up=unheard(BANKS, (2, m.Reveal)))
    with pytest.raises(FedGATError, match="No site revealed"):
        first.train({"quorum": 1})
    second = Tap(sites, tmp_path, up=unheard([D], (2, m.Round)))  # nor after a resume
    with pytest.raises(FedGATError, match=f"No reply from {D}.* needs 4 sites"):
        second.train({"quorum": 1, "resume": True})
    assert revealed_groups(first, second)[2] == {(A, B, C, D)}


def test_a_resumed_round_keeps_the_group_that_it_had_shrunk_to(sites, without_d, tmp_path):
    first = Tap(sites, tmp_path, down=leaving({D: (2, m.Round)}), up=unheard(BANKS, (2, m.Reveal)))
    with pytest.raises(FedGATError, match="No site revealed"):
        first.train({"quorum": 3})
    second = Tap(sites, tmp_path).train({"quorum": 3, "resume": True})
    groups = revealed_groups(first, second)
    assert groups[2] == {(A, B, C)} and groups[3] == {(A, B, C, D)}
    assert weights_after(second, 2) == weights_after(without_d, 2)


def test_a_failure_during_a_reveal_stops_the_run_once_the_round_is_saved(sites, tmp_path):
    fails = phases({A: (2, m.Reveal)})

    def up(trip):
        failed = pack(Reply(trip=trip.request.trip, error=SITE_ERROR))
        return [failed if fails(trip.site, trip.request) else trip.data]

    tap = Tap(sites, tmp_path, up=up)
    with pytest.raises(SiteFailed, match=A):
        tap.train({"quorum": 3})
    assert Checkpoints(tmp_path).rounds()[-1] == 2 and len(tap.asked(m.Round)) == 2 * len(BANKS)


def test_a_wrong_seed_stops_the_run(sites, tmp_path):
    def up(trip):
        if trip.site == B and isinstance(trip.request.job, m.Reveal):
            return [pack(replace(trip.reply, clear=trip.reply.clear | {A: bytes(32)}))]
        return [trip.data]

    with pytest.raises(FedGATError, match="do not belong to one sum"):
        Tap(sites, tmp_path, up=up).train()


class AsksTwice(FedGAT):
    def combine(self, answers):
        self.roster.ask(m.ListColumns(degrees=True))
        return super().combine(answers)


def test_a_strategy_with_two_sums_a_round_is_not_tried_again_either(sites, tmp_path):
    tap = Tap(sites, tmp_path, down=leaving({D: (1, m.ListColumns)}))
    with pytest.raises(FedGATError, match="summed already"):
        tap.train({"strategy": f"{__name__}:AsksTwice", "quorum": 2})
    assert revealed_groups(tap) == {1: {(A, B, C, D)}}


@pytest.mark.parametrize("wrong", ["altered", "replayed", "misaddressed", "withheld", "key"])
def test_wrong_mail_or_a_swapped_key_stops_the_run(sites, tmp_path, wrong):
    def down(site, request):
        if site == A and wrong == "key" and isinstance(job := request.job, m.Join):
            key = public_key(new_private_key())
            return replace(request, job=replace(job, group=job.group | {B: Greeting(key, key)}))
        sent = [trip.reply.to for trip in tap.trips if trip.site == B and trip.reply.waiting]
        if site != A or request.job or len(sent) < 2:
            return request
        mail = {sender: letter for sender, letter in request.mail.items() if sender != B}
        letters = {
            "altered": sent[-1][A][::-1],
            "replayed": sent[0][A],
            "misaddressed": sent[-1][C],
        }
        return replace(request, mail=mail | ({B: letters[wrong]} if wrong in letters else {}))

    tap = Tap(sites, tmp_path, down=down)
    with pytest.raises(FedGATError, match=f"Site {A} refused: .*mail"):
        tap.train({"exchange": "stale"})
    assert not tap.asked(m.Round)


def test_a_round_is_not_best_because_a_site_with_hard_rows_missed_it(tmp_path):
    rng = np.random.default_rng(0)
    for name in BANKS:
        x = rng.normal(size=1500)
        fraud = rng.random(1500) < 0.05 if name == D else x + rng.normal(size=1500) / 2 > 1
        rows = pd.DataFrame({"id": range(1500), "x": x, "fraud": fraud.astype(int)})
        write_site(tmp_path / "sites" / name, (rows, {"label": "fraud", "features": ["x"]}))
    tap = Tap(tmp_path / "sites", tmp_path / "run", down=leaving({D: (3, m.Round)}, for_good=False))
    metrics = tap.train({"quorum": 3, "rounds": 6, "local-epochs": 15}).metrics
    figures = [entry["validation_pr_auc"] for entry in metrics["rounds"]]
    assert np.argmax(figures) + 1 == 2 != metrics["best_round"]
    assert figures[metrics["best_round"] - 1] == max(figures[:1] + figures[2:])
