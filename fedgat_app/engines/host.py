"""The sites that one process answers for, in a simulation."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from fedgat_app.engines.cores import divide_cores
from fedgat_app.models.machine import reuse_freed_memory
from fedgat_app.site.site import Site, State
from fedgat_app.site.store import Store
from fedgat_app.site.workspace import Workspace


class Host:
    """`run` is where the sites' models go, or are. Without `scratch`, nothing else is written."""

    def __init__(
        self,
        folders: dict[str, Path],
        run: Path,
        *,
        threads: int = 0,
        scratch: Path | None = None,
        out: Path | None = None,
    ) -> None:
        reuse_freed_memory()
        workers, threads = divide_cores(len(folders), threads)
        self.sites = {
            name: Site(
                Workspace(
                    folder,
                    run / "sites" / name,
                    out or run,
                    Store(scratch and scratch / name),
                    threads,
                )
            )
            for name, folder in folders.items()
        }
        self._threads = threads
        self._pool = ThreadPoolExecutor(workers)

    def handle(
        self, requests: dict[str, bytes], states: dict[str, State]
    ) -> dict[str, tuple[bytes, State]]:
        def one(name: str) -> tuple[bytes, State]:
            torch.set_num_threads(self._threads)
            return self.sites[name].handle(requests[name], states.get(name, {}))

        return dict(zip(requests, self._pool.map(one, requests), strict=True))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
