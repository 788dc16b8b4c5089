"""Train and score from Python. The commands call the same functions."""

import json
import math
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgat_app.config import Config, Scalar
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.cores import divide_cores
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Listener, RoundDone
from fedgat_app.storage.janitor import Janitor
from fedgat_app.storage.run_folder import remove_scratch, run_folder, tidied
from fedgat_app.storage.staged import check_free, staged

if TYPE_CHECKING:
    import pandas as pd

PathName = str | PathLike[str]


def _quiet(line: str) -> None:
    pass


def train(
    sites: PathName,
    out: PathName,
    settings: Mapping[str, Scalar] | None = None,
    *,
    engine: str = "inline",
    say: Callable[[str], None] = _quiet,
    on_round: Callable[[RoundDone], None] | None = None,
) -> dict[str, Any]:
    """Train a federation of these sites, simulated on this machine.

    Args:
        sites: A site folder, or a folder of them.
        out: The folder for the run. It must be new or empty, and appears when the run is whole.
        settings: Values by the keys in docs/settings.md, such as `{"rounds": 10}`.
        engine: "inline" runs the sites in this process, and "flower" in Flower's simulation on
            Ray. Both give the same model.
        say: Called with each line of news. By default nothing is shown.
        on_round: Called with each finished round. Without it, `say` gets a line for the round.

    Returns:
        The run's metrics, as in `out/metrics.json`.

    Raises:
        FedGATError: For a mistake in the settings or the data, or a run that failed.
    """
    sites, out = Path(sites).resolve(), Path(out).resolve()
    config = replace(Config.from_settings(settings or {}), sites=str(sites), out=str(out))
    if config.from_:
        config = replace(config, from_=str(Path(config.from_).resolve()))
    folders = find_sites(sites)
    check_free(out)
    listener = Listener(say, on_round)
    if engine == "flower":
        from fedgat_app.engines.flower.simulation import simulate

        workers, _threads = divide_cores(len(folders), config.threads)
        with tidied(out):
            simulate(config.settings(), nodes=len(folders), workers=workers, listener=listener)
    elif engine == "inline":
        from fedgat_app.engines.inline import inline_federation
        from fedgat_app.federation.training import run_federation
        from fedgat_app.report.results import write_results

        with (
            tidied(out),
            run_folder(out, resume=config.resume) as run,
            inline_federation(folders, run, threads=config.threads) as (roster, _),
        ):
            metrics = run_federation(roster, config, run, listener)
            write_results(metrics, run)
    else:
        raise FedGATError(f"The engine is flower or inline, not '{engine}'.")
    return json.loads((out / "metrics.json").read_bytes())


def write_scores(
    sites: PathName,
    run: PathName,
    out: PathName,
    *,
    since: str | None = None,
    top: int | None = None,
    say: Callable[[str], None] = _quiet,
) -> dict[str, Any]:
    """Score each site's books with its model, and write its ranked rows to `out/<site>.csv`.

    Args:
        sites: A site folder, or a folder of them.
        run: The folder of a finished run that these sites took part in.
        out: The folder for the alerts. It must be new or empty.
        since: Score only the rows from this time on, and use the labels of all earlier ones.
        top: Alert on this many rows at each site, and not by the thresholds.
        say: Called with each line of news. By default nothing is shown.

    Returns:
        Each site's counts and figures, as in `out/metrics.json`.

    Raises:
        FedGATError: For a mistake in the data, or a model that does not fit it.
    """
    from fedgat_app.detector import model_files
    from fedgat_app.engines.inline import inline_federation
    from fedgat_app.federation.scoring import run_scoring
    from fedgat_app.site.jobs.score import results_file
    from fedgat_app.site.sketch_key import offline_sketch_key
    from fedgat_app.storage.documents import METRICS_FILE, read_json, write_json

    if top is not None:
        if not 0 <= top < math.inf:
            raise FedGATError(f"top must be 0 or more, not {top}.")
        top = math.ceil(top)  # it may have been computed, as a share of the rows
    folders, run = find_sites(Path(sites)), Path(run)
    models = {name: model_files.site_model(run, name) for name in folders}
    with staged(Path(out)) as folder:
        with inline_federation(folders, run, out=folder) as (roster, host):
            for name, model in models.items():
                host.sites[name].context.sketch_key = offline_sketch_key(run, model.plan.partners)
            run_scoring(roster, since=since, top=top, say=say)
        results = {}
        for name in folders:
            results[name] = read_json(path := results_file(folder, name))
            del results[name]["format"]
            path.unlink()
            for note in results[name]["notes"]:
                say(f"{name}: {note}")
        shutil.rmtree(folder / "sites")  # the sites' logs: nothing left this machine
        remove_scratch(folder)
        write_json(folder / METRICS_FILE, {"since": since, "sites": results})
    return results


def score(
    sites: PathName, run: PathName, *, since: str | None = None, top: int | None = None
) -> "dict[str, pd.DataFrame]":
    """Each site's rows, highest risk first, with the columns that `fedgat score` writes.

    The arguments are those of `write_scores`. Nothing is left on disk.
    """
    from fedgat_app.site.outputs.alerts import read_alerts

    with Janitor() as janitor:
        out = janitor.folder() / "scores"
        names = write_scores(sites, run, out, since=since, top=top)
        return {name: read_alerts(out / f"{name}.csv") for name in names}
