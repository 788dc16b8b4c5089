"""Flower's entry point at the coordinator."""

import os
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedgat_app.config import Config
from fedgat_app.deployment import HOME_VARIABLE, WATCH_KEY
from fedgat_app.engines.flower.watch import Watch

app = ServerApp()
deployed = ServerApp()
say = partial(print, flush=True)


@app.main()
def main(grid: Grid, context: Context) -> None:
    if HOME_VARIABLE not in os.environ:
        from fedgat_app.engines.flower.server import serve_simulation

        config = Config.from_settings(context.run_config)
        serve_simulation(grid, config, Path(config.out or f"runs/{context.run_id}"), say)
    elif WATCH_KEY in context.run_config:  # `fedgat coordinator` is following the run
        Watch(str(context.run_config[WATCH_KEY])).wrap(deployed)(grid, context)
    else:
        deployed(grid, context)


@deployed.main()
def lead(grid: Grid, context: Context) -> None:
    from fedgat_app.deployment.coordinator.deployed_run import serve_deployment

    serve_deployment(grid, context.run_config, context.run_id, say)
