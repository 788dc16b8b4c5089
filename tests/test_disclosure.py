"""What a deployed bank does not give away by default: to partners, or in the clear."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from books import random_books, write_banks
from small_sites import altered, read_cells, with_policy
from tapped import Tap, deploy, score

from fedgat_app.data.generate import generate_sites
from fedgat_app.errors import FedGATError
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.sealing import Session
from fedgat_app.protocol.wire import pack

SKETCHES = {"exchange": "auto", "sketch-size": 64, "derived-features": True, "rounds": 1}


@pytest.fixture
def sites(tmp_path):
    generate_sites(tmp_path / "sites", banks=3, accounts=1500, transfers=4000, label="transfers")
    return tmp_path / "sites"


def mail(tap):
    return [letter for t in tap.trips if t.reply.waiting for letter in t.reply.to.values()]


@pytest.mark.parametrize("settings", [SKETCHES, {"exchange": "stale"}])
def test_no_vector_leaves_a_bank_unless_its_policy_says_vectors(sites, tmp_path, settings):
    tap = deploy(Tap(sites, tmp_path / "closed")).train(settings)
    assert not mail(tap) and any("need `vectors = true`" in line for line in tap.said)
    assert mail(deploy(Tap(with_policy(sites, vectors=True), tmp_path / "open")).train(settings))
    assert not mail(Tap(with_policy(sites, vectors=False), tmp_path / "simulated").train(settings))


def test_no_vector_is_relayed_to_a_bank_that_its_owner_excludes(tmp_path, monkeypatch):
    seal = Session.seal

    def sent_to_bank_2(name, edges):
        def watched(self, peer, place, data):
            if place[0] == "mail" and peer == "bank-2":
                letters.append(data)
            return seal(self, peer, place, data)

        letters = []
        monkeypatch.setattr(Session, "seal", watched)
        sites = write_banks(tmp_path / name, nodes, edges, exchange={"bank-0": ["bank-1"]})
        tap = Tap(sites, tmp_path / f"{name}-run").train(SKETCHES | {"rounds": 0})
        return letters, tap.said

    nodes, edges = random_books(3)
    is_internal = (edges.payer_bank == "bank-0") & (edges.payee_bank == "bank-0")
    letters, said = sent_to_bank_2("all", edges)
    assert letters and letters == sent_to_bank_2("fewer", edges[~is_internal])[0]
    assert any("bank-0 does not exchange with bank-1" in line for line in said)


def test_a_coordinator_cannot_make_a_relay(sites, tmp_path):
    def chain(site, request):
        if not isinstance(request.job, m.Agree):
            return request
        partners = ["bank-01", "bank-03"] if site == "bank-02" else ["bank-02"]
        return replace(request, job=m.Agree(replace(request.job.plan, partners=partners)))

    tap = Tap(with_policy(sites, "bank-01", exchange=["bank-02"]), tmp_path / "run", down=chain)
    with pytest.raises(
        FedGATError, match="bank-01 refused: its vectors could pass through bank-02"
    ):
        tap.train(SKETCHES)


def in_the_clear(tap):
    return [
        pack(t.reply.clear) for t in tap.trips if not isinstance(t.request.job, m.Greet | m.Reveal)
    ]


def test_two_scoring_runs_either_side_of_a_transfer_look_the_same(sites, tmp_path):
    run = deploy(Tap(sites, tmp_path / "run")).train({"rounds": 1}).folder
    books = read_cells(sites / "bank-01/transfers.csv")
    time = pd.Timestamp(books["booked"][books["is_laundering"] == "1"].max())
    before, after = (
        score(sites, run, tmp_path / f"out-{s}", True, str(time + pd.Timedelta(seconds=s)))
        for s in (0, 1)
    )
    assert in_the_clear(before) == in_the_clear(after)
    own = [json.loads((tmp_path / f"out-{s}/bank-01.json").read_bytes())["test"] for s in (0, 1)]
    assert own[0]["positives"] == own[1]["positives"] + 1


@pytest.mark.parametrize(
    "settings",
    [
        {"train-until": "2025-04-01", "validate-until": "2025-05-10T09:42:01"},
        {"validation-share": 0.2001},
    ],
)
def test_a_bank_takes_no_cut_that_could_move_by_one_row(sites, tmp_path, settings):
    with pytest.raises(FedGATError, match=r"bank-01 refused: .*(round times|whole percents)"):
        deploy(Tap(sites, tmp_path / "fine")).train(settings)
    whole = {"train-until": "2025-04-01", "validate-until": "2025-05-10", "validation-share": 0.15}
    deploy(Tap(sites, tmp_path / "round")).train({"rounds": 0} | whole)


def test_no_time_in_the_clear_is_a_transfers(sites, tmp_path):
    tap = deploy(Tap(sites, tmp_path / "run")).train({"rounds": 0})
    times = []
    for trip in tap.asked(m.Describe):
        told = trip.reply.clear
        times += [*told.period, *told.scored_period, *told.own_cuts]

    def one_more(cells, site):
        return pd.concat([cells, cells.tail(1).assign(ref="x", booked="2025-09-09 09:42:07")])

    later = altered(sites, tmp_path / "later", "*/transfers.csv", one_more)
    scoring = score(later, tap.folder, tmp_path / "out", deployed=True)
    times += [trip.reply.clear.latest for trip in scoring.asked(m.OpenModel)]
    assert len(times) == 21 and not np.mod(times, 86400).any()


def test_how_much_two_banks_deal_stays_between_them(sites, tmp_path):
    def trained(name, dropped):
        def change(cells, site):
            between = (cells["payer_bank"] == "bank-01") & (cells["payee_bank"] == "bank-02")
            return cells.drop(cells.index[between][:dropped])

        books = altered(sites, tmp_path / name, "bank-01/transfers.csv", change)
        return deploy(Tap(with_policy(books, vectors=True), tmp_path / f"{name}-run")).train(
            SKETCHES
        )

    whole, less = trained("whole", 0), trained("less", 3)
    assert sorted(map(len, mail(whole))) == sorted(map(len, mail(less)))
    assert less.metrics["sites"]["bank-02"]["boundary"] == {"bank-01": None, "bank-03": None}
    assert not any(
        "books lack" in line for line in less.said + less.metrics["sites"]["bank-02"]["notes"]
    )
    own = json.loads((less.folder / "sites/bank-02/metrics.json").read_bytes())["sites"]["bank-02"]
    assert own["boundary"]["bank-01"]["unmatched_transfers"] == 3
    assert "books lack 3 of its transfers" in own["notes"][-1]


def test_figures_leave_rounded_and_not_at_all_on_a_handful_of_cases(sites, tmp_path):
    def few_cases(cells, site):
        every = 150 if site == "bank-01" else 7
        return cells.assign(is_laundering=(cells.index % every == 0).astype(int))

    books = altered(sites, tmp_path / "books", "*/transfers.csv", few_cases)
    tap = deploy(Tap(books, tmp_path / "run")).train({"rounds": 1, "trees": True})
    few, many = (tap.metrics["sites"][name] for name in ("bank-01", "bank-02"))
    assert {*few["test"].values(), *few["validation"].values(), few["curves"]["pr"]} == {None}
    assert not few["curves"]["calibration"] and not any(map(str.isdigit, "".join(few["notes"])))

    own = json.loads((tap.folder / "sites/bank-02/metrics.json").read_bytes())["sites"]["bank-02"]
    assert many["test"]["pr_auc"] == round(own["test"]["pr_auc"], 2) != own["test"]["pr_auc"]
    assert many["test"]["positives"] == round(own["test"]["positives"], -1) > 0
