"""Going on after an interruption, from the coordinator's last checkpoint."""

from collections.abc import Callable
from pathlib import Path

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.federation.strategy import Progress
from fedgat_app.protocol.checkpoints import Checkpoints
from fedgat_app.protocol.messages import Description

FREE_ON_RESUME = {"resume", "rounds", "patience", "quorum", "timeout", "threads", "device"}


class Resumable:
    """The coordinator's checkpoints, which only the same settings and books may continue."""

    def __init__(self, out: Path, config: Config, sites: dict[str, Description]) -> None:
        self.checkpoints = Checkpoints(out)
        self.facts = {
            f"the setting {key}": value
            for key, value in config.settings().items()
            if key not in FREE_ON_RESUME
        } | {f"the site {name}": site.fingerprint for name, site in sites.items()}

    def save(self, progress: Progress) -> None:
        self.checkpoints.save(progress.trained, {"facts": self.facts, "progress": vars(progress)})

    def load(self, say: Callable[[str], None]) -> Progress | None:
        saved = self.checkpoints.latest()
        if saved is None:
            return None
        if changed := sorted({what for what, _ in saved["facts"].items() ^ self.facts.items()}):
            raise FedGATError(f"Cannot resume, because {' and '.join(changed)} changed.")
        progress = Progress(**saved["progress"])
        say(f"Resuming after round {progress.trained}.")
        return progress
