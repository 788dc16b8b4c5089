"""The site's policy and protections, between its jobs and the wire."""

from dataclasses import dataclass, field
from typing import Any

from fedgat_app.data.policy import Policy
from fedgat_app.errors import Refusal
from fedgat_app.protocol import masking, sums, wire
from fedgat_app.protocol.clear import Greeting
from fedgat_app.protocol.envelope import Job, Reply, Request
from fedgat_app.protocol.requests import Greet, Join, Reveal
from fedgat_app.protocol.sealing import Session, new_private_key, padded, public_key, unpadded
from fedgat_app.protocol.validation import Malformed, checked
from fedgat_app.site.job import Mail, Outcome

DEPLOYED_LEAST_GROUP = 3


@dataclass(frozen=True)
class Identity:
    """What a deployed site got at enrolment. A simulated site has none, and pins nothing."""

    private: bytes  # X25519
    pinned: dict[str, bytes]  # the other sites' public keys


@dataclass
class Gate:
    """Admits each request, and lets out of a job only what the job declares.

    `memory` is plain values, which the site's state carries from one request to the next:

        trip     of the latest request
        fresh    the private key that it greeted with, until it joins
        secrets  by peer, for the group that it has joined
        masked   whether that group masks its sums
        sums     whether it sums at all
        serial   the trip that began the job of its latest masked upload
        upload   that serial and its self-mask's seed, until the next request
        awaited  the partners whose mail must come in the next request
    """

    site: str
    policy: Policy
    identity: Identity | None
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def session(self) -> Session:
        if "secrets" not in self.memory:
            raise Refusal("it has not joined a group of sites.")
        return Session(self.site, self.memory["secrets"])

    def admit(self, request: Request) -> dict[str, memoryview]:
        """Check that a request is new, and open its mail."""
        before = self.memory.get("trip", -1)
        if not isinstance(request.job, Greet) and request.trip <= before:
            raise Refusal("a request came twice, or out of order.")
        self.memory["trip"] = request.trip
        # Mail and a reveal come in the very next request, or never.
        awaited = self.memory.pop("awaited", None)
        if not isinstance(request.job, Reveal):
            self.memory.pop("upload", None)
        if isinstance(request.job, Greet | Join):
            return {}
        session = self.session  # no job starts outside a group
        if request.job is not None:
            return {}
        if awaited != sorted(request.mail):
            raise Refusal("the mail that came is not the mail that it waits for.")
        return {
            sender: unpadded(session.open(sender, ["mail", before], sealed))
            for sender, sealed in request.mail.items()
        }

    def handshake(self, job: Greet | Join | Reveal) -> Reply:
        if isinstance(job, Greet):
            trip = self.memory["trip"]
            self.memory.clear()
            self.memory |= {"trip": trip, "fresh": new_private_key()}
            return Reply(clear=self._greeting(self.memory["fresh"]))
        if isinstance(job, Join):
            self._join(job)
            return Reply()
        serial, seed = self.memory.pop("upload", (None, None))
        if serial != job.serial:
            raise Refusal("it reveals masks only once, and only for its latest upload.")
        return Reply(clear=masking.reveal(self.session, serial, seed, job.sealed))

    def send(self, job: Job, mail: Mail) -> Reply:
        """Seal a job's mail, if the job declares it and the policy allows it."""
        for letter in mail.values():
            if type(letter) not in job.MAIL:
                raise Malformed(f"{type(job).__name__} declares no such mail.")
            checked(type(letter), letter)
        session, place = self.session, ["mail", self.memory["trip"]]
        if barred := [s for s in mail if not (self.policy.allows(s) and s in session.secrets)]:
            raise Refusal(f"its policy allows no exchange with {', '.join(barred)}.")
        if not self.policy.allows_vectors(deployed=self.identity is not None):
            raise Refusal("its policy (vectors) allows no sketches or embeddings to leave.")
        self.memory["awaited"] = sorted(mail)  # every exchange goes both ways
        sealed = {
            partner: session.seal(partner, place, padded(wire.pack(letter)))
            for partner, letter in mail.items()
        }
        return Reply(to=sealed, waiting=True)

    def answer(self, job: Job, serial: int, outcome: Outcome) -> Reply:
        """Mask the outcome of the job that began at trip `serial`, if the job declares it."""
        if not outcome.sum.keys() <= set(job.SUMS):
            raise Malformed(f"{type(job).__name__} declares no such sum.")
        checked(job.CLEAR, wire.unpack(wire.pack(outcome.clear)))  # as it will arrive
        session, fixed = self.session, sums.encode(outcome.sum)
        if fixed and not self.memory["sums"]:
            raise Refusal("it joined this group on the understanding that nothing is summed.")
        if not (fixed and self.memory["masked"]):
            return Reply(sum=fixed, clear=outcome.clear)
        if serial <= self.memory["serial"]:
            raise Refusal("it never uses a mask twice.")
        upload, seed, sealed = masking.mask(session, serial, fixed)
        self.memory |= {"serial": serial, "upload": (serial, seed)}
        return Reply(sum=upload, masked=True, to=sealed, clear=outcome.clear)

    def _private(self, fresh: bytes) -> bytes:
        """The lasting key, which never enters `memory`. A simulated site has only a fresh one."""
        return self.identity.private if self.identity else fresh

    def _greeting(self, fresh: bytes) -> Greeting:
        return Greeting(public_key(self._private(fresh)), public_key(fresh))

    def _join(self, job: Join) -> None:
        """Check the group's keys against those pinned and its size against the policy; agree."""
        # Popped, so that one key opens one session and its count of masks never starts over.
        fresh = self.memory.pop("fresh", None)
        if fresh is None or job.group.get(self.site) != self._greeting(fresh):
            raise Refusal("the group does not hold its own fresh greeting.")
        for peer in sorted(job.group.keys() - {self.site}):
            if self.identity and self.identity.pinned.get(peer) != job.group[peer].key:
                raise Refusal(f"the key given for {peer} is not the one pinned at enrolment.")
        masked = job.masked and len(job.group) > 1
        if job.sums:
            self._check_policy(len(job.group), masked)
        secrets = Session.agree(self.site, self._private(fresh), fresh, job.group).secrets
        self.memory |= {"secrets": secrets, "masked": masked, "sums": job.sums, "serial": -1}

    def _check_policy(self, group: int, masked: bool) -> None:
        policy, deployed = self.policy, self.identity is not None
        least = policy.min_group or (DEPLOYED_LEAST_GROUP if deployed else 1)
        if group < least:
            raise Refusal(f"its policy (min-group) needs {least} sites in a sum, not {group}.")
        allows_unmasked = not deployed if policy.unmasked is None else policy.unmasked
        if not (masked or allows_unmasked):
            raise Refusal("its policy (allow-unmasked) refuses a sum that is not masked.")


def read_mail(letters: dict[str, Any], sent: Mail) -> Mail:
    """Each partner's opened bytes, as a letter of the type that the site sent to it."""
    mail = {}
    for sender, data in letters.items():
        try:
            mail[sender] = wire.read(type(sent[sender]), memoryview(data))
        except Malformed as error:
            raise Refusal(f"it cannot read the mail from {sender}.") from error
    return mail
