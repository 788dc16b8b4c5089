"""The coordinator's end of a run in Flower's simulation."""

from pathlib import Path

from flwr.serverapp import Grid

from fedgat_app.config import Config
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.flower.node import NodeSetup
from fedgat_app.engines.host import causes_shown
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.training import run_federation
from fedgat_app.progress import Listener, Say
from fedgat_app.storage.file_names import check_file_names
from fedgat_app.storage.run_folder import run_folder

POLL_SECONDS = 0.005
SMALL_BATCH = 64  # such a step is mostly Python, so sites in one process would queue for the GIL


def serve_simulation(grid: Grid, config: Config, out: Path, listener: Listener) -> None:
    """Train on the nodes of `grid`, and write the run into the folder `out`."""
    from fedgat_app.report.results import write_results

    _check_paths_are_absolute(config)
    with run_folder(out, resume=config.resume) as run, causes_shown(run):
        sites = Path(config.sites) if config.sites else _generated_sites(run, config, listener.say)
        check_file_names(find_sites(sites))  # here, so that a mistake is reported once, and plainly
        setup = NodeSetup(
            sites=str(sites),
            run=str(run),
            threads=config.threads,
            use_actors=0 < config.batch_size <= SMALL_BATCH,
        )
        # Each of a run's hundred trips would otherwise end in a sleep of up to 0.1 s.
        grid.pull_interval = POLL_SECONDS  # type: ignore[attr-defined]
        metrics = run_federation(Roster(grid, setup.records()), config, run, listener)
        write_results(metrics, run)


def _check_paths_are_absolute(config: Config) -> None:
    for key, path in (("sites", config.sites), ("out", config.out), ("from", config.from_)):
        if path and not Path(path).is_absolute():
            raise FedGATError(
                f"{key} must be an absolute path: Flower does not run in your folder."
            )


def _generated_sites(run: Path, config: Config, say: Say) -> Path:
    from fedgat_app.data.generate import generate_sites

    say("No `sites` setting, so this run trains on a generated ledger of five banks.")
    sites = run / "ledger"
    if not sites.exists():  # a resumed run has one
        generate_sites(sites, seed=config.seed)
    return sites
