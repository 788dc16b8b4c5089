"""What a run takes from an earlier one, with the setting `from`."""

import sys
from dataclasses import replace
from pathlib import Path

from fedgat_app.config import FULL_BATCH_EXCHANGES, Config
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.splits import Periods
from fedgat_app.data.times import parse_time
from fedgat_app.detector import model_files
from fedgat_app.errors import FedGATError
from fedgat_app.models.network import Network
from fedgat_app.progress import Say
from fedgat_app.protocol.clear import Description
from fedgat_app.storage.documents import METRICS_FILE, checksum_of, read_json, reading


class EarlierRun:
    """A finished run's shared model, and what it was trained with."""

    def __init__(self, folder: Path) -> None:
        if not (folder / model_files.MODEL_FILE).exists():
            raise FedGATError(f"from: {folder} is not a finished run with a shared model.")
        self.folder, document = folder, model_files.read_model(folder)
        self.config = Config.from_settings(document["config"])
        self.encoding = model_files.encoding_from(document["encoding"])
        self.labelled, self.labels = document["labelled"], document["labels"]
        self.derive: bool = document["derive"]
        self._splits = document.get("splits")
        files = (model_files.MODEL_FILE, model_files.WEIGHTS_FILE)
        self.checksum = " ".join(checksum_of(folder / name) for name in files)

    def splits(self, sites: dict[str, Description]) -> list[EarlierSplit]:
        """How each site divided its rows in that run, and in those that it started from."""
        if self._splits is not None:
            return [model_files.split_from(split) for split in self._splits]
        # Format 1 gave the cuts only as text, in its metrics, and none where they were all equal.
        timed = next((site for site in sites.values() if site.clock), None)
        splits = []
        with reading(path := self.folder / METRICS_FILE):
            for name, site in read_json(path)["sites"].items():
                split, ends = site["split"], [sys.float_info.max] * 3
                if timed and "train_until" in split:
                    texts = (split[f"{period}_until"] for period in ("train", "validate", "test"))
                    ends = [parse_time(text, timed.clock, timed.time_unit) for text in texts]
                periods, share = Periods(split["kind"], ends, 1), self.config.validation_share
                fingerprint = site["fingerprint"]
                if (
                    not self.config.rounds
                ):  # its weights are another run's, of which it has no record
                    periods, fingerprint = Periods("column", ends[-1:] * 3, 1), ""
                splits.append(EarlierSplit(name, periods, share, fingerprint))
        return splits

    def settings_for(self, config: Config, say: Say) -> Config:
        """`config`, with the settings that the earlier weights cannot do without."""
        fixed = self.config.fixed_by_weights()
        if config.exchange == "auto":
            fixed["exchange"] = self.config.exchange
            if self.config.exchange in FULL_BATCH_EXCHANGES:
                fixed["batch_size"] = 0
        inherited = replace(config, **fixed)
        if changed := dict(inherited.settings().items() - config.settings().items()):
            say(f"From the earlier run: {', '.join(f'{k}={changed[k]}' for k in sorted(changed))}.")
        return inherited

    def load_into(self, network: Network, labelled: str) -> None:
        if labelled != self.labelled:
            raise FedGATError(f"from: that run has labels on {self.labelled}, these on {labelled}.")
        model_files.load_weights(self.folder, network)
