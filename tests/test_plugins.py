"""A model of the user's own, and the device that scores."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from books import SMALL
from small_sites import make_sites
from torch import nn

from fedgat_app import api
from fedgat_app.errors import FedGATError
from fedgat_app.models.stgat import STGAT

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("plugins") / "sites", "payments")


def test_a_model_in_the_current_folder_trains_scores_and_retrains(sites, tmp_path):
    def fedgat(*arguments):
        command = [Path(sys.executable).with_name("fedgat"), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    (tmp_path / "my_model.py").write_text((ROOT / "examples/sage.py").read_text())
    quick = ["--set=rounds=1", "--set=trees=false"]
    fedgat("train", sites, "--out=run", "--engine=inline", "--set=model=my_model:SAGE", *quick)
    fedgat("score", sites, "--run=run", "--out=alerts")
    fedgat("train", sites, "--out=again", "--engine=flower", "--set=from=run", *quick)
    assert (tmp_path / "alerts/bank-01.csv").exists()


class Normalised(STGAT):
    norm_of = nn.LayerNorm

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.output = nn.Sequential(self.norm_of(config.fusion_size), self.output)
        self.output.weight = self.output[1].weight


class WithBatchNorm(Normalised):
    norm_of = nn.BatchNorm1d


class WithTorchDropout(Normalised):
    norm_of = staticmethod(lambda width: nn.Dropout(0.2))


class Centred(STGAT):
    def layer(self, *arguments):
        state = super().layer(*arguments)
        return state - state.mean(dim=0)


@pytest.mark.parametrize("model", ["WithBatchNorm", "WithTorchDropout", "Centred"])
def test_a_model_whose_scores_depend_on_the_batch_is_refused(sites, tmp_path, model):
    with pytest.raises(FedGATError, match=f"{model} scores a row differently in another batch"):
        api.train(sites, tmp_path / "run", SMALL | {"model": f"{__name__}:{model}"})


def test_a_model_with_layer_norm_is_accepted(sites, tmp_path):
    metrics = api.train(sites, tmp_path / "run", SMALL | {"model": f"{__name__}:Normalised"})
    scored = api.write_scores(sites, tmp_path / "run", tmp_path / "alerts")["bank-01"]["test"]
    assert scored["pr_auc"] == pytest.approx(metrics["sites"]["bank-01"]["test"]["pr_auc"])


def test_a_model_trained_with_device_cpu_never_asks_for_the_gpu(sites, tmp_path, monkeypatch):
    api.train(sites, tmp_path / "run", SMALL | {"device": "cpu"})

    def asked():
        raise AssertionError("asked for a GPU")

    monkeypatch.setattr(torch.cuda, "is_available", asked)
    assert len(api.score(sites, tmp_path / "run", top=3)["bank-01"]) == 500
