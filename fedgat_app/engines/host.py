"""The sites that one process answers for, in a simulation."""

import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from fedgat_app.engines.cores import divide_cores
from fedgat_app.errors import FedGATError, SiteFailed
from fedgat_app.memory import reuse_freed_memory
from fedgat_app.models.machine import use_threads
from fedgat_app.site.context import SiteContext
from fedgat_app.site.handler import ERROR_FILE, Site, SiteState
from fedgat_app.storage.file_names import check_file_names
from fedgat_app.storage.run_folder import SCRATCH
from fedgat_app.storage.store import ROOM, Store

Answered = dict[str, tuple[bytes, SiteState]]  # each site's reply, and its new state
OPEN_FILES = 8192  # each entry that a site has on disk holds one, and the usual limit is 1,024


class Host:
    """The sites' models go to `run`, or come from it. With `out`, nothing is written to `run`.

    It is `shared` where other processes answer for the same sites.
    """

    def __init__(
        self,
        folders: dict[str, Path],
        run: Path,
        *,
        threads: int = 0,
        shared: bool = False,
        out: Path | None = None,
    ) -> None:
        check_file_names(folders)
        reuse_freed_memory()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
        workers, self._threads = divide_cores(len(folders), threads)
        self._pool = ThreadPoolExecutor(workers)
        self.sites = {}
        for name, folder in folders.items():
            store = Store((out or run) / SCRATCH / name, ROOM / len(folders), shared)
            context = SiteContext(folder, run / "sites" / name, out or run, store, self._threads)
            self.sites[name] = Site(context, (out or run) / "sites" / name)

    def handle(self, requests: dict[str, bytes], states: dict[str, SiteState]) -> Answered:
        def one(name: str) -> tuple[bytes, SiteState]:
            use_threads(self._threads)
            return self.sites[name].handle(requests[name], states.get(name, {}))

        try:
            return dict(zip(requests, self._pool.map(one, requests), strict=True))
        except BaseException:  # Ctrl-C or a full disk, while other sites are still at work
            for site in self.sites.values():
                site.context.store.abandon()
            raise

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def causes_shown(run: Path) -> Iterator[None]:
    """In a simulation one user is every site, and may read why one of them failed."""
    try:
        yield
    except SiteFailed as failure:
        log = run / "sites" / failure.site / ERROR_FILE
        if not (log.exists() and (text := log.read_text(encoding="utf-8"))):
            raise
        cause, _, where = text.partition("\n\nTraceback")
        error = FedGATError(f"Site {failure.site}: {cause}")
        error.add_note(f"Traceback{where}")
        raise error from None
