"""Writing the coordinator's checkpoints, and going on from the last after an interruption."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedgat_app.config import Config
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.splits import Periods
from fedgat_app.detector.model_files import encoding_from
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Encoding
from fedgat_app.federation.base_strategy import TrainingState
from fedgat_app.federation.earlier import EarlierRun
from fedgat_app.federation.periods import Described, cuts_per_site
from fedgat_app.federation.planning import mutual
from fedgat_app.federation.round_loop import LoopState
from fedgat_app.progress import Say
from fedgat_app.protocol.array_types import Weights
from fedgat_app.storage.checkpoints import Checkpoints

FREE_ON_RESUME = {"resume", "rounds", "patience", "quorum", "timeout", "threads", "device"}
FROM, VECTORS = "the setting from", "which sites allow `vectors`"


class RunCheckpoints:
    """The coordinator's checkpoints, which only the same settings and books may continue.

    `periods` and `encoding` are those that the saved rounds used, where the checkpoint has them.
    """

    def __init__(
        self, out: Path, config: Config, sites: Described, earlier: EarlierRun | None
    ) -> None:
        self.checkpoints, self.config, self.sites = Checkpoints(out), config, sites
        settings = config.settings().items()
        self.facts = {f"the setting {k}": v for k, v in settings if k not in FREE_ON_RESUME}
        self.facts |= {f"the site {name}": site.fingerprint for name, site in sites.items()}
        sending = [name for name, site in sites.items() if site.exchange and site.vectors]
        self.facts[VECTORS] = "" if config.exchange == "none" else " ".join(sending)
        self.facts[FROM] = earlier.checksum if earlier else ""
        self.periods: dict[str, Periods] | None = None
        self.encoding: Encoding | None = None
        self._prepared: dict[str, Any] = {}
        self._saved = saved = self.checkpoints.latest()
        if saved is None:
            return
        if "periods" in saved:
            self.periods = {name: Periods(**each) for name, each in saved["periods"].items()}
            self.encoding = encoding_from(saved["encoding"])
        else:  # format 1, which did not record `from` either, and in which `exchange` sent vectors
            sent = [name for name, site in sites.items() if site.exchange]
            saved["facts"][VECTORS] = "" if config.exchange == "none" else " ".join(sent)
            saved["facts"][FROM] = self.facts[FROM]
        if changed := sorted({what for what, _ in saved["facts"].items() ^ self.facts.items()}):
            raise FedGATError(f"Cannot resume, because {' and '.join(changed)} changed.")

    def begin(
        self,
        plans: dict[str, RunPlan],
        encoding: Encoding,
        weights: Weights,
        say: Say,
    ) -> TrainingState | None:
        """Take what the run has prepared. Returns the progress to go on from, if there is any."""
        periods = {name: asdict(plan.periods) for name, plan in plans.items()}
        self._prepared = {"facts": self.facts, "periods": periods, "encoding": asdict(encoding)}
        if self._saved is None:
            return None
        progress = TrainingState(**self._saved["progress"])
        is_format_1 = self.periods is None
        if is_format_1 and (progress.weights.shape != weights.shape or self._was_faulty(plans)):
            say("The saved rounds used columns or cuts that were faulty, so training starts again.")
            return None
        say(f"Resuming after round {progress.trained}.")
        return progress

    def save(self, progress: LoopState) -> None:
        self.checkpoints.save(progress.trained, self._prepared | {"progress": vars(progress)})

    def _was_faulty(self, plans: dict[str, RunPlan]) -> bool:
        """Whether format 1 gave these sites other columns, cuts or partners than they now get."""
        per_site = cuts_per_site(self.config, self.sites)
        willing = mutual(
            {name: site.exchange for name, site in self.sites.items() if site.transfers}
        )
        exchanges = any(plan.partners for plan in plans.values())
        return any(
            self.sites[name].saw_late_cases
            or plan.periods.by_pair
            or (plan.periods.kind == "per-site" and not per_site)
            or (exchanges and plan.partners != willing.get(name, []))
            for name, plan in plans.items()
        )
