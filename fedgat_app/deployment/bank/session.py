"""A bank's part in a deployed run. Every path here comes from the bank's own home."""

import asyncio
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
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
from fedgat_app.protocol.requests import SITE_ERROR, Reply
from fedgat_app.protocol.wire import pack
from fedgat_app.site import egress
from fedgat_app.site.context import Workspace
from fedgat_app.site.gate import Identity
from fedgat_app.site.handler import Site, SiteState, failure_reply
from fedgat_app.site.sketch_key import mark_deployed
from fedgat_app.storage import checkpoints
from fedgat_app.storage.staged import partial_folder, publish
from fedgat_app.storage.store import Store


def answer_invitation(folder: Path, content: RecordDict) -> RecordDict:
    """The ClientApp. It raises nothing, because Flower would pass the text on."""
    try:
        invitation = websocket.Invitation.read(content)
        failure = serve_run(Bank.open(folder), invitation)
    except Exception as error:
        failure_reply(Home(folder).logs, error)  # for its log: with no record, only the code leaves
        failure = pack(Reply(error=SITE_ERROR))
    return carrier.wrap({"failure": failure} if failure else {})


def serve_run(home: Bank, invitation: websocket.Invitation) -> bytes | None:
    """Serve one run until its link closes. Returns the reply to an invitation that failed."""
    visit, worker = BankSession(home, invitation), ThreadPoolExecutor(1)
    # The last run's process may still be ending a job that its link did not wait for.
    lock = FileLock(home.folder / "run.lock", timeout=websocket.SILENCE_SECONDS, thread_local=False)
    try:
        lock.acquire()
        visit.check()
        federation = home.federation
        serving = websocket.serve_coordinator(
            federation.address, federation.tls(), invitation, visit.answer, worker
        )
        if asyncio.run(serving):
            worker.submit(visit.tidy)
        return None
    except Exception as error:
        return visit.failed("Invitation", error)
    finally:
        worker.submit(lock.release)
        worker.shutdown(wait=False)


class BankSession:
    """Results gather in runs/NAME.partial, and become runs/NAME when the coordinator says so."""

    def __init__(self, home: Bank, invitation: websocket.Invitation) -> None:
        self.home, self.invitation, self.task = home, invitation, invitation.task
        self.logs = home.logs  # until the run's name is known to be safe
        # The token is new for each run, and the same when a bank is invited back to one.
        attempt = hashlib.sha256(invitation.token.encode()).hexdigest()[:16]
        self.scratch = home.folder / "scratch" / attempt
        self.site: Site | None = None
        self.state: SiteState = {}
        self.begun = False

    def check(self) -> None:
        home, task = self.home, self.task
        self.out = home.run(task.out)
        self.partial, self.logs = partial_folder(self.out), home.logs / "runs" / task.out
        self.name = load_spec(Path(home.site)).name
        if not self.name == home.card.name == self.invitation.site:
            raise Refusal(f"its site.toml names it {self.name}, unlike its registered key.")
        if self.out.exists():
            raise Refusal(f"it already has a run named {task.out}, and never replaces one.")
        if task.model and not (home.run(task.model) / "sites" / self.name).is_dir():
            raise Refusal(f"it has no model from a run named {task.model}.")
        if task.model and (self.partial / "sites").exists():
            raise Refusal(f"it has an unfinished training run named {task.out}.")

    def _begin(self) -> None:
        """At the first frame, so that an invitation to a run that has ended removes nothing."""
        task, self.begun = self.task, True
        if not self.scratch.exists():  # else the bank is returning to this run
            shutil.rmtree(self.scratch.parent, ignore_errors=True)
            if not task.resume and self.partial.exists():
                shutil.rmtree(self.partial)
            self.scratch.mkdir(parents=True)
        self.partial.mkdir(parents=True, exist_ok=True)

        reuse_freed_memory()
        _, self.threads = divide_cores(1, self.home.threads)
        use_threads(self.threads)
        if not task.model:
            name = "returning" if task.may_return else "training"  # see services.WORKING_COPIES
            store = Store(self.scratch / name, shared=task.may_return)
            self._open_site(self.partial / "sites" / self.name, store)

    def answer(self, frame: bytes | str) -> bytes:
        try:
            if not self.begun:
                self._begin()
            if isinstance(frame, bytes) and self.site:
                reply, self.state = self.site.handle(frame, self.state)
                return reply
            if frame == websocket.SCORE:
                return self._recorded("OpenModel", Reply(clear=self._turn_to_scoring()))
            if frame == websocket.PUBLISH:
                self._publish()
                return self._recorded("Publish", Reply())
            raise Refusal("it expects no such request now.")
        except Exception as error:
            return self.failed("Request", error)

    def failed(self, kind: str, error: Exception) -> bytes:
        reply = failure_reply(self.logs, error)
        with suppress(Exception):  # on a full disk, only the code leaves without a record
            return self._recorded(kind, reply)
        return pack(Reply(error=SITE_ERROR))

    def tidy(self) -> None:
        """Of a run that stopped, only checkpoints are worth keeping."""
        shutil.rmtree(self.scratch.parent, ignore_errors=True)
        whole = (self.partial / f"{self.name}.csv").exists()
        if not (whole or any(self.partial.glob(f"sites/*/{checkpoints.FOLDER}/*"))):
            shutil.rmtree(self.partial, ignore_errors=True)

    def _open_site(self, model: Path, store: Store) -> None:
        home = self.home
        work = Workspace(Path(home.site), model, self.partial, store, self.threads)
        work.sketch_key = home.key("sketch").read_bytes()
        pinned = {card.name: bytes.fromhex(card.sealing) for card in home.federation.banks}
        identity = Identity(home.key("sealing").read_bytes(), pinned)
        self.site, self.state = Site(work, self.logs, identity), {}

    def _turn_to_scoring(self) -> list[Any]:
        """Returns the stored model's frame and encoding, which both came from the coordinator."""
        run = self.home.run(self.task.model) if self.task.model else self.partial
        model = model_files.site_model(run, self.name)
        if not self.task.model:
            mark_deployed(run, self.home.key("sketch").read_bytes())
        # A copy, so that no request can write to a finished model.
        copy, skipped = self.scratch / "model", shutil.ignore_patterns(checkpoints.FOLDER)
        shutil.copytree(run / "sites" / self.name, copy, ignore=skipped, dirs_exist_ok=True)
        shutil.rmtree(self.scratch / "scoring", ignore_errors=True)  # of an attempt that was cut
        self._open_site(copy, Store(self.scratch / "scoring"))
        return list(model)

    def _publish(self) -> None:
        if not (self.partial / f"{self.name}.csv").exists():
            raise Refusal("it has written no alerts, so its results are not whole.")
        self.site = None
        publish(self.partial, self.out)
        shutil.rmtree(self.out / "sites" / self.name / checkpoints.FOLDER, ignore_errors=True)

    def _recorded(self, kind: str, reply: Reply) -> bytes:
        packed = pack(reply)
        egress.record(self.logs, kind, reply, packed)
        return packed
