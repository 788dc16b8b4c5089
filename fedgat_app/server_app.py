"""Flower's entry point at the coordinator."""

from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedgat_app.config import Config
from fedgat_app.engines.hosted import serve_simulation

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = Config.from_settings(context.run_config)
    out = Path(config.out or f"runs/{context.run_id}")
    serve_simulation(grid, config, out, partial(print, flush=True))
