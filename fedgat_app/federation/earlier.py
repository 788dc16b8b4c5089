"""What a run takes from an earlier one, with the setting `from`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.models.network import Network
from fedgat_app.protocol import stored


class EarlierRun:
    def __init__(self, folder: Path) -> None:
        if not (folder / stored.MODEL_FILE).exists():
            raise FedGATError(f"from: {folder} is not a finished run with a shared model.")
        self.folder, document = folder, stored.read_json(folder / stored.MODEL_FILE)
        self.config = Config.from_settings(document["config"])
        self.encoding = stored.encoding_from(document["encoding"])
        self.labelled, self.labels = document["labelled"], document["labels"]
        self.derive: bool = document["derive"]

    def settings_for(self, config: Config, say: Callable[[str], None]) -> Config:
        """`config`, with the settings that the earlier weights cannot do without."""
        fixed = self.config.fixed_by_weights()
        if config.exchange == "auto":
            fixed["exchange"] = self.config.exchange
            if self.config.exchange in ("forward", "full"):
                fixed["batch_size"] = 0
        inherited = replace(config, **fixed)
        if changed := dict(inherited.settings().items() - config.settings().items()):
            say(f"From the earlier run: {', '.join(f'{k}={changed[k]}' for k in sorted(changed))}.")
        return inherited

    def load_into(self, network: Network, labelled: str) -> None:
        if labelled != self.labelled:
            raise FedGATError(f"from: that run has labels on {self.labelled}, these on {labelled}.")
        stored.load_weights(self.folder, network)
