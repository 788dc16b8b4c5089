"""Nothing crosses but what `protocol/` declares, whichever side departs from it."""

from dataclasses import replace

import numpy as np
import pytest
from books import random_books, write_banks
from tapped import Tap

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError, SiteFailed
from fedgat_app.protocol import mail, requests, sums, wire
from fedgat_app.protocol.envelope import Job, Reply, Request
from fedgat_app.protocol.validation import Malformed
from fedgat_app.site import gate
from fedgat_app.site.handler import JOBS, Site
from fedgat_app.site.job import Outcome

SECRET = "a customer's name"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return write_banks(tmp_path_factory.mktemp("protocol") / "sites", *random_books(0))


def test_every_request_has_a_function_or_is_the_gates_or_the_banks():
    declared = {kind for kind in wire.TYPES.values() if issubclass(kind, Job)}
    assert declared - JOBS.keys() == {
        requests.Greet,
        requests.Join,
        requests.Reveal,
        requests.Publish,
    }


@pytest.mark.parametrize(
    "job",
    [
        requests.Sketch("0", 0),
        requests.Score(1.5),
        requests.ListColumns(degrees=1),
        requests.CountValues([["nodes", 3]], np.zeros((1, 2))),
        requests.CountValues([["nodes", "x"]], np.zeros(2)),
        requests.Finish(np.zeros(3, np.int64), "run", own_model=False),
        requests.Encode({"nodes": {}}),
        requests.Join({"a": b"key"}, masked=True, sums=True),
        mail.PartnerGroup(["a"]),
    ],
    ids=repr,
)
def test_a_request_of_the_wrong_type_is_not_read(job):
    with pytest.raises(Malformed):
        wire.read(Request, wire.pack(Request(1, job)))


def test_settings_are_checked_as_they_arrive():
    config = Config.from_settings({"preset": "paper", "rounds": 7, "strategy.power": 0.5})
    packed = wire.pack(Request(1, requests.Describe(config)))
    assert wire.read(Request, packed).job.config == config
    with pytest.raises(Malformed):
        wire.read(Request, packed.replace(b"paper", b"other"))


def test_a_models_rows_cross_in_any_shape():
    letter = mail.Embeddings(np.ones((4, 2, 3), np.float32))
    assert wire.read(mail.Embeddings, wire.pack(letter)).rows.shape == (4, 2, 3)


@pytest.mark.parametrize("data", [b"", b"\xc1", wire.pack([1]), wire.pack(Reply())[:-1]])
def test_bytes_that_are_no_message_are_not_read(data):
    with pytest.raises(Malformed):
        wire.read(Reply, data)


def departing(monkeypatch, kind, change):
    """Have the first bank's function for one kind of job give `change(its real result)`."""
    do = Site.do

    def changed(site, job, memory):
        result = do(site, job, memory)
        is_target = isinstance(job, kind) and site.context.spec.name == "bank-0"
        return change(result) if is_target else result

    monkeypatch.setattr(Site, "do", changed)


def with_more_in_its_report(steps):
    outcome = yield from steps
    return Outcome(clear=outcome.clear | {"test": outcome.clear["test"] | {"who": SECRET}})


def mailing(letter):
    def steps(_):
        yield {f"bank-{n}": letter for n in (1, 2, 3)}

    return steps


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (requests.Encode, lambda outcome: Outcome(clear=SECRET)),
        (requests.Describe, lambda outcome: Outcome(clear=replace(outcome.clear, accounts=SECRET))),
        (requests.Finish, with_more_in_its_report),
        (requests.Encode, lambda outcome: Outcome({sums.UPDATE: np.ones(3)})),
        (requests.Encode, mailing(mail.PartnerGroup([SECRET]))),
        (requests.Agree, mailing(mail.PartnerGroup({SECRET: 1}))),
    ],
)
def test_the_gate_lets_out_nothing_undeclared(sites, tmp_path, monkeypatch, kind, change):
    departing(monkeypatch, kind, change)
    tap = Tap(sites, tmp_path)
    with pytest.raises(SiteFailed, match="bank-0"):
        tap.train({"rounds": 0})
    last = next(trip for trip in reversed(tap.trips) if trip.site == "bank-0")
    assert not (last.reply.sum or last.reply.to or SECRET.encode() in last.data)


@pytest.mark.parametrize("letter", [mail.PartnerGroup([1]), mail.BoundaryQuery([], np.zeros(1))])
def test_a_partners_malformed_mail_is_refused_by_name(sites, tmp_path, monkeypatch, letter):
    departing(monkeypatch, requests.Agree, mailing(letter))
    monkeypatch.setattr(gate, "checked", lambda kind, value: value)  # as a dishonest partner would
    with pytest.raises(FedGATError, match="bank-1 refused: it cannot read the mail from bank-0"):
        Tap(sites, tmp_path, up=lambda trip: [] if failed(trip) else [trip.data]).train(
            {"exchange": "stale"}
        )


def failed(trip):
    return trip.site == "bank-0" and trip.reply.error


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (requests.Describe, lambda r: {"clear": replace(r.clear, labels=3)}, "does not fit"),
        (requests.ListColumns, lambda r: {"clear": None}, "does not fit ListColumns"),
        (requests.Encode, lambda r: {"sum": {"more": np.ones(1, np.int64)}}, "does not fit"),
        (requests.Round, lambda r: {"sum": {"figures": np.ones((3, 2))}}, "cannot read"),
        (requests.CountValues, lambda r: {"sum": {"counts": r.sum["counts"] - 2**40}}, "range"),
    ],
)
def test_the_coordinator_takes_no_reply_that_departs(sites, tmp_path, kind, change, message):
    def up(trip):
        if trip.site == "bank-2" and isinstance(trip.request.job, kind):
            return [wire.pack(replace(trip.reply, **change(trip.reply)))]
        return [trip.data]

    with pytest.raises(FedGATError, match=message):
        Tap(sites, tmp_path, up=up).train()
