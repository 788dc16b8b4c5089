"""Flower's SuperNode, made to run only the build of FedGAT that is installed at the bank.

Flower's own check takes only apps that its Hub has signed. This puts ours in its place, so an
app is refused before any of it is unpacked or imported. It relies on the pinned flwr release.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.run import Run
from flwr.supernode import start_client_internal as node
from flwr.supernode.cli import flower_supernode

from fedgat_app import __version__
from fedgat_app.deployment.identity import builds


def may_run(run: Run, fab: Fab, approved: builds.Files) -> bool:
    """Whether the bundle is the approved build, and the run describes it truly.

    The description matters because its id, version and hash choose the folder that Flower imports
    from.
    """
    digest = hashlib.sha256(fab.content).hexdigest()
    claimed = (run.fab_id, run.fab_version, run.fab_hash, fab.hash_str, run.primary_task_type)
    expected = (builds.APP_ID, __version__, digest, digest, TaskType.SERVER_APP)
    return claimed == expected and builds.is_approved(fab.content, approved)


def main() -> None:
    """Run the SuperNode, with `may_run` as the verifier of each app that it pulls."""
    approved = builds.installed_files()
    flower_pull = node._pull_and_store_message

    def checked_pull(
        *, get_run: Callable[[int], Run], get_fab: Callable[[str, int], Fab], **rest: Any
    ) -> int | None:
        runs = []  # Flower gives a verifier the bundle only, so the run is noted as it passes

        def remembered_run(run_id: int) -> Run:
            runs.append(get_run(run_id))
            return runs[-1]

        def marked_fab(fab_hash: str, run_id: int) -> Fab:
            # Without this mark, Flower asks no verifier and refuses.
            return replace(get_fab(fab_hash, run_id), verifications={"valid_license": "local"})

        node._verify_fab = lambda fab, trusted_entities: may_run(runs[-1], fab, approved)
        rest["trusted_entities"] = {"local": ""}  # any entry turns verification on
        return flower_pull(get_run=remembered_run, get_fab=marked_fab, **rest)

    node._pull_and_store_message = checked_pull  # type: ignore[assignment]
    flower_supernode()


if __name__ == "__main__":
    main()
