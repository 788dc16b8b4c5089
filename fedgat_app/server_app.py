"""Flower's entry point at the coordinator, in simulation and in deployment."""

import os
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedgat_app.config import Config
from fedgat_app.deployment import HOME_VARIABLE, WATCH_KEY
from fedgat_app.engines.flower.watch import Watch
from fedgat_app.progress import Listener
from fedgat_app.terminal import escape_unencodable_output

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    escape_unencodable_output()
    console = Listener(partial(print, flush=True))
    if HOME_VARIABLE not in os.environ:  # a bare `flwr run`, in simulation
        out = run_simulation(grid, context, console)
        _print_results(out)
    elif WATCH_KEY in context.run_config:  # `fedgat coordinator` is following the run
        watch = Watch(str(context.run_config[WATCH_KEY]))
        watch.record(partial(run_deployment, grid, context))
    else:  # a bare `flwr run`, on a coordinator's SuperLink
        run_deployment(grid, context, console)


def run_simulation(grid: Grid, context: Context, listener: Listener) -> Path:
    """Train on simulated nodes, and return the run's folder.

    `fedgat train` starts the app here and not at `main`, since it prints the results itself.
    """
    from fedgat_app.engines.flower.server import serve_simulation

    config = Config.from_settings(context.run_config)
    out = Path(config.out or f"runs/{context.run_id}")
    serve_simulation(grid, config, out, listener)
    return out


def run_deployment(grid: Grid, context: Context, listener: Listener) -> None:
    """Train or score with the enrolled banks."""
    from fedgat_app.deployment.coordinator.deployed_run import serve_deployment

    serve_deployment(grid, context.run_config, context.run_id, listener)


def _print_results(out: Path) -> None:
    from fedgat_app.report.console import print_summary
    from fedgat_app.storage.documents import METRICS_FILE, read_json

    print("Finished.", flush=True)
    print_summary(read_json(out / METRICS_FILE))
    print(f"Results are in {out.resolve()}", flush=True)
