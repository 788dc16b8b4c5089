"""A bank's part in a deployed run. Every path here comes from the bank's own home."""

import asyncio
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from flwr.app import RecordDict

from fedgat_app.data.spec import load_spec
from fedgat_app.deployment.identity.homes import Bank, Home
from fedgat_app.deployment.link import websocket
from fedgat_app.detector import model_files
from fedgat_app.engines.cores import divide_cores
from fedgat_app.errors import Refusal
from fedgat_app.memory import reuse_freed_memory
from fedgat_app.models.machine import use_threads
from fedgat_app.protocol import carrier
from fedgat_app.protocol.envelope import SITE_ERROR, Job, Reply
from fedgat_app.protocol.invitation import Invitation
from fedgat_app.protocol.requests import OpenModel, Publish
from fedgat_app.protocol.wire import pack
from fedgat_app.site import egress
from fedgat_app.site.context import SiteContext
from fedgat_app.site.gate import Identity
from fedgat_app.site.handler import NOT_NOW, Site, SiteState, failure_reply
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.sketch_key import keep_with_model
from fedgat_app.storage import checkpoints
from fedgat_app.storage.lock import hold
from fedgat_app.storage.staged import partial_folder, publish
from fedgat_app.storage.store import Store


def answer_invitation(folder: Path, content: RecordDict) -> RecordDict:
    """The ClientApp. It raises nothing, because Flower would pass the text on."""
    try:
        failure = serve_run(Bank.open(folder), Invitation.read(content))
    except Exception as error:
        failure_reply(Home(folder).logs, error)  # for its log: with no record, only the code leaves
        failure = pack(Reply(error=SITE_ERROR))
    return carrier.wrap({"failure": failure} if failure else {})


def serve_run(home: Bank, invitation: Invitation) -> bytes | None:
    """Serve one run until its link closes. Returns the reply to an invitation that failed."""
    session, worker, held = BankSession(home, invitation), ThreadPoolExecutor(1), ExitStack()
    try:
        # The last run's process may still be ending a job that its link did not wait for.
        busy, wait = "The last run is still at work.", websocket.SILENCE_SECONDS
        held.enter_context(hold(home.folder / "run.lock", busy, wait=wait))
        session.check()
        federation = home.federation
        serving = websocket.serve_coordinator(
            federation.address, federation.tls(), invitation, session.answer, worker
        )
        if asyncio.run(serving):
            worker.submit(session.tidy)
        return None
    except Exception as error:
        return session.failed("Invitation", error)
    finally:
        worker.submit(held.close)
        worker.shutdown(wait=False)


class BankSession:
    """Results gather in runs/NAME.partial, and become runs/NAME when the coordinator says so."""

    def __init__(self, home: Bank, invitation: Invitation) -> None:
        self.home, self.invitation, self.task = home, invitation, invitation.task
        self.logs = home.logs  # until the run's name is known to be safe
        # The token is new for each run, and the same when a bank is invited back to one.
        attempt = hashlib.sha256(invitation.token.encode()).hexdigest()[:16]
        self._scratch = home.folder / "scratch" / attempt
        self._site: _BankSite | None = None
        self._state: SiteState = {}

    def check(self) -> None:
        """Refuse an invitation that does not fit this bank's name or its runs."""
        home, task = self.home, self.task
        self._out = home.run(task.out)
        self._partial, self.logs = partial_folder(self._out), home.logs / "runs" / task.out
        self._name = name = load_spec(Path(home.site)).name
        if not name == home.card.name == self.invitation.site:
            raise Refusal(f"its site.toml names it {name}, unlike its registered key.")
        if self._out.exists():
            raise Refusal(f"it already has a run named {task.out}, and never replaces one.")
        if task.model and not (home.run(task.model) / "sites" / name).is_dir():
            raise Refusal(f"it has no model from a run named {task.model}.")
        if task.model and (self._partial / "sites").exists():
            raise Refusal(f"it has an unfinished training run named {task.out}.")

    def answer(self, request: bytes) -> bytes:
        try:
            # Not before, so that an invitation to a run that has ended removes nothing.
            self._site = self._site or self._begin()
            reply, self._state = self._site.handle(request, self._state)
            return reply
        except Exception as error:
            return self.failed("Request", error)

    def failed(self, kind: str, error: Exception) -> bytes:
        """The reply for a failure outside the site's own handler, put on record."""
        reply = failure_reply(self.logs, error)
        with suppress(Exception):  # on a full disk, only the code leaves without a record
            egress.record(self.logs, kind, reply, packed := pack(reply))
            return packed
        return pack(Reply(error=SITE_ERROR))

    def tidy(self) -> None:
        """Of a run that stopped, only checkpoints are worth keeping."""
        shutil.rmtree(self._scratch.parent, ignore_errors=True)
        has_checkpoints = any(self._partial.glob(f"sites/*/{checkpoints.FOLDER}/*"))
        if not (self._has_alerts() or has_checkpoints):
            shutil.rmtree(self._partial, ignore_errors=True)

    def scoring_context(self) -> SiteContext:
        """For the stored model, in a copy, so that no request can write to a finished one."""
        run = self.home.run(self.task.model) if self.task.model else self._partial
        model_files.site_model(run, self._name)  # which checks it
        if not self.task.model:
            keep_with_model(run, self.home.key("sketch").read_bytes())
        copy, skipped = self._scratch / "model", shutil.ignore_patterns(checkpoints.FOLDER)
        shutil.copytree(run / "sites" / self._name, copy, ignore=skipped, dirs_exist_ok=True)
        shutil.rmtree(self._scratch / "scoring", ignore_errors=True)  # of an attempt that was cut
        return self._context(copy, Store(self._scratch / "scoring"))

    def publish(self) -> None:
        if not self._has_alerts():
            raise Refusal("it has written no alerts, so its results are not whole.")
        publish(self._partial, self._out)
        shutil.rmtree(self._out / "sites" / self._name / checkpoints.FOLDER, ignore_errors=True)

    def _has_alerts(self) -> bool:
        return (self._partial / f"{self._name}.csv").exists()

    def _begin(self) -> "_BankSite":
        task, home = self.task, self.home
        if not self._scratch.exists():  # else the bank is returning to this run
            shutil.rmtree(self._scratch.parent, ignore_errors=True)
            if not task.resume and self._partial.exists():
                shutil.rmtree(self._partial)
            self._scratch.mkdir(parents=True)
        self._partial.mkdir(parents=True, exist_ok=True)

        reuse_freed_memory()
        _, self._threads = divide_cores(1, home.threads)
        use_threads(self._threads)
        name = "returning" if task.may_return else "training"  # see `service.WORKING_COPIES`
        store = Store(self._scratch / name, shared=task.may_return)
        pinned = {card.name: bytes.fromhex(card.sealing) for card in home.federation.banks}
        identity = Identity(home.key("sealing").read_bytes(), pinned)
        return _BankSite(self, self._context(self._partial / "sites" / self._name, store), identity)

    def _context(self, model: Path, store: Store) -> SiteContext:
        context = SiteContext(Path(self.home.site), model, self._partial, store, self._threads)
        context.deployed, context.sketch_key = True, self.home.key("sketch").read_bytes()
        return context


class _BankSite(Site):
    """A site that also turns from training to scoring, and publishes, when the gate admits that."""

    def __init__(self, session: BankSession, context: SiteContext, identity: Identity) -> None:
        super().__init__(context, session.logs, identity)
        self._session = session
        self._takes_jobs = not session.task.model  # a run that only scores must open it first
        self._published = False

    def do(self, job: Job, memory: TrainingMemory) -> Outcome | Exchanging[Outcome]:
        if self._published:
            raise Refusal(NOT_NOW)
        if isinstance(job, OpenModel):
            self.context, self._takes_jobs = self._session.scoring_context(), True
        if not self._takes_jobs:
            raise Refusal(NOT_NOW)
        if isinstance(job, Publish):
            self._session.publish()
            self._published = True
            return Outcome()
        return super().do(job, memory)
