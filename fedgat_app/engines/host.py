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
    """Answers requests for several sites, in threads.

    Args:
        folders: Each site's folder, by its name.
        run: The folder that the sites' models go to, or come from.
        threads: For each site. 0 divides the cores evenly.
        shared: Whether other processes answer for the same sites.
        out: Where the sites write in place of `run`, which is then only read.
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
        _raise_open_file_limit()
        workers, self._threads = divide_cores(len(folders), threads)
        self._pool = ThreadPoolExecutor(workers)
        out = out or run
        self.sites = {}
        for name, folder in folders.items():
            store = Store(out / SCRATCH / name, ROOM / len(folders), shared)
            context = SiteContext(folder, run / "sites" / name, out, store, self._threads)
            self.sites[name] = Site(context, out / "sites" / name)

    def handle(self, requests: dict[str, bytes], states: dict[str, SiteState]) -> Answered:
        def answer(name: str) -> tuple[bytes, SiteState]:
            use_threads(self._threads)
            return self.sites[name].handle(requests[name], states.get(name, {}))

        try:
            return dict(zip(requests, self._pool.map(answer, requests), strict=True))
        except BaseException:  # Ctrl-C or a full disk, while other sites are still at work
            for site in self.sites.values():
                site.context.store.abandon()
            raise

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


@contextmanager
def causes_shown(run: Path) -> Iterator[None]:
    """Raise a site's failure with the cause from its log, which a simulation's user may read."""
    try:
        yield
    except SiteFailed as failure:
        log = run / "sites" / failure.site / ERROR_FILE
        text = log.read_text(encoding="utf-8") if log.exists() else ""
        if not text:
            raise
        cause, _, where = text.partition("\n\nTraceback")
        error = FedGATError(f"Site {failure.site}: {cause}")
        error.add_note(f"Traceback{where}")
        raise error from None
