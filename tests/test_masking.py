"""The gate, masks and sealed mail on their own: no files, and this test as the coordinator."""

import numpy as np
import pytest
from tapped import enrolled

from fedgat_app.data.policy import Policy
from fedgat_app.errors import FedGATError, Refusal
from fedgat_app.protocol import masking, sums
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.clear import Greeting
from fedgat_app.protocol.envelope import Job, Request
from fedgat_app.protocol.mail import PartnerGroup
from fedgat_app.protocol.sealing import Session, new_private_key, public_key, unpadded
from fedgat_app.protocol.wire import TAG, pack, unpack
from fedgat_app.site.gate import Gate
from fedgat_app.site.job import Outcome

OPEN = Policy(vectors=True, exchange=True)
PARTS = {
    name: sums.SumPart(name, -sums.LIMIT, sums.LIMIT)
    for name in ("long", "by column", "scalar", "empty", "one", "two")
}
ZEROS = {sums.UPDATE: np.zeros(64)}


class Anything(Job):
    SUMS = (*PARTS.values(), sums.UPDATE, sums.SIGNED_COUNTS)
    MAIL = (PartnerGroup,)


JOB = Anything()


def letter(text):
    return PartnerGroup([text])


class Group:
    def __init__(self, names="abc", policy=OPEN, identities=None):
        self.gates = {n: Gate(n, policy, identities and identities[n]) for n in names}
        self.trip = 0

    def admit(self, site, job=None, mail=None):
        gate = self.gates[site]
        gate.memory = unpack(pack(gate.memory))  # as between two processes
        return gate.admit(Request(self.trip, job, mail or {}))

    def handshake(self, site, job):
        self.admit(site, job)
        return self.gates[site].handshake(job).clear

    def greet(self):
        self.trip += 1
        greetings = {site: self.handshake(site, m.Greet()) for site in self.gates}
        self.trip += 1
        return greetings

    def form(self, masked=True, sums=True):
        self.greetings = self.greet()
        for site in self.gates:
            self.handshake(site, m.Join(self.greetings, masked, sums))
        return self

    def each(self, act):
        self.trip += 1
        for site in self.gates:
            self.admit(site, JOB)
        return {site: act(gate) for site, gate in self.gates.items()}

    def upload(self, parts_of=lambda site: ZEROS):
        replies = self.each(lambda gate: gate.answer(JOB, self.trip, Outcome(parts_of(gate.site))))
        self.serial = self.trip
        return replies

    def reveal(self, site, replies):
        self.trip += 1
        return self.handshake(site, m.Reveal(self.serial, to(site, replies)))

    def post(self):
        others = {a: [b for b in self.gates if b != a] for a in self.gates}
        return self.each(
            lambda g: g.send(JOB, {b: letter(f"{g.site} to {b}") for b in others[g.site]})
        )

    def deliver(self, site, mail):
        self.trip += 1
        return {sender: unpack(data) for sender, data in self.admit(site, mail=mail).items()}


def to(site, replies):
    return {sender: reply.to[site] for sender, reply in replies.items() if sender != site}


def unmasked(replies, seeds):
    total = sums.add({site: reply.sum for site, reply in replies.items()})
    return {name: part / sums.ONE for name, part in masking.unmask(total, seeds.values()).items()}


@pytest.mark.parametrize("names", ["ab", "abc", "abcdefg"])
def test_masks_cancel_exactly_and_cover_every_value(names):
    rng = np.random.default_rng(0)
    plain = {
        site: {
            PARTS["long"]: rng.normal(size=masking.CHUNK + 3).astype(np.float32),
            PARTS["by column"]: rng.normal(size=(3, 5)).T,
            PARTS["scalar"]: np.array(rng.normal()),
            PARTS["empty"]: np.empty((0, 2)),
            sums.SIGNED_COUNTS: rng.integers(-(2**54), 2**54, (2, 3)),
        }
        for site in names
    }
    group = Group(names).form()
    replies = group.upload(plain.get)
    seeds = group.reveal("b", replies)
    fixed = {site: sums.encode(parts) for site, parts in plain.items()}
    uploaded = sums.add({site: reply.sum for site, reply in replies.items()})
    totals = sums.decode(masking.unmask(uploaded, seeds.values()), JOB.SUMS, len(names))
    for part in plain["a"]:
        name, total = part.name, totals[part.name]
        assert np.array_equal(total, sums.decode(sums.add(fixed), JOB.SUMS, len(names))[name])
        np.testing.assert_allclose(
            total, sum(p[part].astype(float) for p in plain.values()), 1e-9, 1e-11
        )
        for site in names:
            assert (
                masking.unmask(replies[site].sum, [seeds[site]])[name] != fixed[site][name]
            ).all()


def test_no_part_of_the_group_can_be_unmasked():
    group = Group("abcd").form()
    replies = group.upload()
    seeds = group.reveal("a", replies)
    for part in ("a", "ab", "bd", "abc", "bcd"):
        assert unmasked({s: replies[s] for s in part}, {s: seeds[s] for s in part})["update"].all()


def test_no_mask_repeats_across_sums_groups_or_restarts():
    identities, words = enrolled("abc"), []
    for _ in range(2):  # the same lasting keys and the same trips, as after a resume
        group = Group(identities=identities)
        for _ in range(2):
            group.form()
            for _ in range(2):
                replies = group.upload(lambda site: {PARTS[n]: np.zeros(9) for n in ("one", "two")})
                for site, seed in group.reveal("a", replies).items():
                    pairwise = masking.unmask(replies[site].sum, [seed])
                    words += [*pairwise.values(), np.frombuffer(seed, np.int64)]
    words = np.concatenate(words)
    assert len(np.unique(words)) == len(words) == 8 * 3 * (18 + 4)


def test_a_site_refuses_whatever_would_repeat_a_mask():
    group = Group().form()
    group.upload()
    with pytest.raises(Refusal, match="came twice"):
        group.admit("a", JOB)
    with pytest.raises(Refusal, match="never uses a mask twice"):
        group.gates["a"].answer(JOB, group.trip, Outcome(ZEROS))
    group.trip += 1
    with pytest.raises(Refusal, match="its own fresh greeting"):
        group.handshake("a", m.Join(group.greetings, True, True))
    group.greet()
    with pytest.raises(Refusal, match="its own fresh greeting"):
        group.handshake("a", m.Join(group.greetings, True, True))


def test_seeds_are_revealed_once_and_only_when_every_upload_is_in():
    group = Group().form()
    earlier, replies = group.upload(), group.upload()
    with pytest.raises(Refusal, match="without an upload from c"):
        group.reveal("a", {"b": replies["b"]})
    with pytest.raises(Refusal, match="mail from a was altered, replayed"):
        group.reveal("b", replies | {"a": earlier["a"]})
    assert sorted(group.reveal("c", replies)) == ["a", "b", "c"]
    with pytest.raises(Refusal, match="only once"):
        group.reveal("c", replies)


@pytest.mark.parametrize("move_on", [Group.form, Group.post])
def test_a_site_that_has_moved_on_reveals_nothing(move_on):
    group = Group().form()
    replies = group.upload()
    move_on(group)
    with pytest.raises(Refusal, match="only for its latest upload"):
        group.reveal("a", replies)


def test_sites_that_were_shown_different_groups_reveal_nothing():
    group = Group("abcd")
    greetings = group.greet()
    for site in "abcd":
        shown = {s: g for s, g in greetings.items() if (site, s) != ("a", "d")}
        group.handshake(site, m.Join(shown, True, True))
    replies = group.upload()
    for site in "abc":
        with pytest.raises(Refusal, match="not meant for it"):
            group.reveal(site, replies)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, sums.LIMIT, -sums.LIMIT])
def test_a_value_out_of_range_is_refused_and_not_quoted(value):
    with pytest.raises(Refusal, match=r"^its update is not finite, or is beyond ±32768\. \D*$"):
        sums.encode({sums.UPDATE: np.array([1, value], np.float32)})


@pytest.mark.parametrize("value", [0.5, np.nan, -1, 2**55, -(2**63)])
def test_counts_are_never_truncated_or_wrapped(value):
    with pytest.raises(Refusal, match="whole numbers"):
        sums.encode({sums.COUNTS: np.array([1, value])})


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sum_does_not_overflow(sign):
    largest = sign * np.nextafter([sums.LIMIT], 0)
    uploads = dict.fromkeys(range(sums.MOST_SITES), sums.encode({sums.UPDATE: largest}))
    assert (
        sums.decode(sums.add(uploads), JOB.SUMS, len(uploads))["update"]
        == sums.MOST_SITES * largest
    )


def test_an_upload_of_another_shape_is_named():
    uploads = {
        site: sums.encode({sums.UPDATE: np.zeros(n)}) for site, n in (("a", 1), ("b", 2), ("c", 2))
    }
    with pytest.raises(FedGATError, match="from a has the wrong shape"):
        sums.add(uploads)


def test_mail_opens_once_at_its_recipient():
    group = Group().form()
    mail = to("a", group.post())
    assert b"b to a" not in mail["b"]
    assert group.deliver("a", mail) == {"b": letter("b to a"), "c": letter("c to a")}
    with pytest.raises(Refusal, match="not the mail that it waits for"):
        group.deliver("a", mail)


@pytest.mark.parametrize(
    "wrong", ["altered", "cut", "empty", "earlier", "earlier run", "for c", "from c", "own", "seed"]
)
def test_any_other_mail_is_refused(wrong):
    identities = enrolled("abc")
    before, group = (Group(identities=identities).form() for _ in range(2))
    _, _, same_trip_before = (before.post() for _ in range(3))
    earlier, seeds, now = group.post(), group.upload(), group.post()
    right = now["b"].to["a"]
    sealed = {
        "altered": right[:14] + bytes([right[14] ^ 1]) + right[15:],
        "cut": right[:-1],
        "empty": b"",
        "earlier": earlier["b"].to["a"],
        "earlier run": same_trip_before["b"].to["a"],
        "for c": now["b"].to["c"],
        "from c": now["c"].to["a"],
        "own": now["a"].to["b"],
        "seed": seeds["b"].to["a"],
    }[wrong]
    with pytest.raises(Refusal, match="mail from b was altered, replayed or not meant for it"):
        group.deliver("a", to("a", now) | {"b": sealed})


def test_mail_is_never_opened_as_a_seed():
    """Seeds go to the coordinator, so this would read the mail out to it."""
    group = Group().form()
    group.trip += 1
    group.serial, mail = group.trip, {}
    for site in "abc":
        group.admit(site, JOB)
    group.gates["a"].answer(JOB, group.trip, Outcome(ZEROS))
    for site in "bc":
        mail[site] = group.gates[site].send(JOB, {"a": letter("secret")})
    with pytest.raises(Refusal, match="not meant for it"):
        group.reveal("a", mail)


def test_a_swapped_key_is_refused():
    group, other = Group(identities=enrolled("abcd")), public_key(new_private_key())
    greetings = group.greet()
    for site, change, reason in [
        ("a", {"b": Greeting(other, greetings["b"].fresh)}, "for b is not the one pinned"),
        ("b", {"z": Greeting(other, other)}, "for z is not the one pinned"),
        ("c", {"b": Greeting(greetings["b"].key, bytes(32))}, "for b is not a valid one"),
    ]:
        with pytest.raises(Refusal, match=reason):
            group.handshake(site, m.Join(greetings | change, True, True))
    group.trip += 1
    with pytest.raises(Refusal, match="has not joined"):
        group.admit("a", JOB)


def test_two_sites_with_one_key_are_refused():
    group = Group()
    greetings = group.greet()
    with pytest.raises(Refusal, match="the same key"):
        group.handshake("a", m.Join(greetings | {"b": greetings["a"]}, True, True))


def test_mail_needs_both_the_lasting_key_and_the_fresh_one():
    identities = enrolled("ab")
    group = Group("ab", identities=identities)
    greetings = group.greet()
    lasting, fresh, other = (
        identities["a"].private,
        group.gates["a"].memory["fresh"],
        new_private_key(),
    )
    assert lasting not in pack(group.gates["a"].memory)
    for site in "ab":
        group.handshake(site, m.Join(greetings, True, False))
    assert fresh not in pack(group.gates["a"].memory)
    sealed, place = group.post()["b"].to["a"], ["mail", group.trip]
    opened = Session.agree("a", lasting, fresh, greetings).open("b", place, sealed)
    assert unpack(unpadded(opened)) == letter("b to a")
    for keys in ((lasting, other), (other, fresh)):
        with pytest.raises(Refusal):
            Session.agree("a", *keys, greetings).open("b", place, sealed)


@pytest.mark.parametrize(
    ("deployed", "policy", "names", "masked", "rule"),
    [
        (False, Policy(), "a", False, None),
        (False, Policy(min_group=4), "abc", True, "min-group"),
        (False, Policy(unmasked=False), "abc", False, "allow-unmasked"),
        (False, Policy(unmasked=False), "a", True, "allow-unmasked"),  # alone, nothing masks it
        (True, Policy(), "abc", True, None),
        (True, Policy(), "ab", True, "min-group"),
        (True, Policy(), "abc", False, "allow-unmasked"),
        (True, Policy(min_group=2), "ab", True, None),
        (True, Policy(min_group=1), "a", True, "allow-unmasked"),
        (True, Policy(unmasked=True), "abc", False, None),
    ],
)
def test_the_policy_decides_which_sums_a_site_joins(deployed, policy, names, masked, rule):
    group = Group(names, policy, enrolled(names) if deployed else None)
    if rule:
        with pytest.raises(Refusal, match=rf"its policy \({rule}\)"):
            group.form(masked)
    else:
        reply = group.form(masked).upload()["a"]
        assert reply.masked == masked == reply.sum["update"].all()


def test_a_group_formed_for_scoring_sums_nothing():
    group = Group("a", Policy(), enrolled("a")).form(masked=False, sums=False)
    with pytest.raises(Refusal, match="nothing is summed"):
        group.upload()


@pytest.mark.parametrize(("exchange", "barred"), [(False, "b, c"), (["B"], "c"), ([], "b, c")])
def test_the_policy_decides_who_gets_mail(exchange, barred):
    with pytest.raises(Refusal, match=rf"allows no exchange with {barred}\."):
        Group(policy=Policy(exchange)).form().post()


def test_in_deployment_exchange_alone_lets_no_mail_out():
    with pytest.raises(Refusal, match=r"its policy \(vectors\) allows no sketches"):
        Group(policy=Policy(exchange=True), identities=enrolled("abc")).form().post()


def test_only_numbers_and_the_protocols_types_cross_the_wire():
    for value in (np.array(["text"]), np.array([None]), OPEN, {1, 2}):
        with pytest.raises(TypeError):
            pack(value)
    for record in ({TAG: "Policy"}, {TAG: "array", "dtype": "S1", "shape": [1], "data": b"x"}):
        with pytest.raises(ValueError):
            unpack(pack(record))
