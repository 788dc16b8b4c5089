"""The coordinator's end of a run in Flower's simulation."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from fedgat_app.config import Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.flower.node import PATHS
from fedgat_app.engines.host import causes_shown
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.training import run_federation
from fedgat_app.storage.run_folder import run_folder

POLL_SECONDS = 0.005
SMALL_BATCH = 64  # such a step is mostly Python, so sites in one process would queue for the GIL


def serve_simulation(grid: Grid, config: Config, out: Path, say: Callable[[str], None]) -> None:
    from fedgat_app.report.console import print_summary
    from fedgat_app.report.results import write_results

    for key, path in (("sites", config.sites), ("out", config.out), ("from", config.from_)):
        if path and not Path(path).is_absolute():
            raise FedGATError(
                f"{key} must be an absolute path: Flower does not run in your folder."
            )
    with run_folder(out, resume=config.resume) as run, causes_shown(run):
        sites = Path(config.sites)
        if not config.sites:
            from fedgat_app.data.generate import generate_sites

            say("No `sites` setting, so this run trains on a generated ledger of five banks.")
            if not (sites := run / "ledger").exists():  # a resumed run has one
                generate_sites(sites, seed=config.seed)
        find_sites(sites)  # so that a mistake is reported once, and in plain words
        small = 0 < config.batch_size <= SMALL_BATCH
        paths = ConfigRecord(
            {"sites": str(sites), "run": str(run), "threads": config.threads, "spread": small}
        )
        # Each of a run's hundred trips would otherwise end in a sleep of up to 0.1 s.
        grid.pull_interval = POLL_SECONDS  # type: ignore[attr-defined]
        metrics = run_federation(Roster(grid, RecordDict({PATHS: paths})), config, run, say)
        write_results(metrics, run)
    say("Finished.")
    print_summary(metrics)
    say(f"Results are in {out.resolve()}")
