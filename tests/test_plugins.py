"""A model of the user's own, its settings, and the device that scores."""

import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest
import torch
from books import SMALL
from safetensors.numpy import load_file
from small_sites import make_sites
from torch import nn

from fedgat_app import api
from fedgat_app.comparison.grid import make_grid
from fedgat_app.comparison.run import compare
from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.models.stgat import STGAT
from fedgat_app.plugins import check_settings, settings_of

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


class Deep(STGAT):
    SETTINGS: ClassVar = {"depth": 2, "gain": 1.0, "tied": False, "tag": "plain"}

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.mark = nn.Parameter(torch.zeros(self.settings["depth"]))


DEEP = {"model": f"{__name__}:Deep"}


def depth_in(run):
    (weights,) = run.glob("*.safetensors")
    return len(load_file(weights)["mark"])


def test_plugin_settings_take_their_defaults_types():
    given = {"model.gain": 3, "model.tied": "True", "model.tag": "007", "strategy.depth": "5"}
    config = Config.from_settings(DEEP | given)
    settings = settings_of(Deep, config, "model")
    assert settings == {"depth": 2, "gain": 3.0, "tied": True, "tag": "007"}
    assert type(settings["gain"]) is float
    assert settings_of(Deep, config, "strategy") == Deep.SETTINGS | {"depth": 5}
    for text in ("true", "12", "1.50", "nan", "9" * 30):
        assert settings_of(Deep, Config.from_settings({"model.tag": text}), "model")["tag"] == text


def test_plugin_settings_round_trip_and_equal_their_text():
    given = {"model.depth": 3, "model.tied": True, "strategy.beta": 0.2}
    config = Config.from_settings(given)
    assert config.settings() == Config().settings() | given
    typed = Config.from_settings({"strategy.beta": "0.2", "model.tied": "true", "model.depth": "3"})
    assert len({config, typed, Config.from_settings(config.settings())}) == 1
    assert Config.from_settings({"model.depth": "preset"}) == Config()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (DEEP | {"model.dept": 3}, "no setting 'model.dept'. Did you mean 'model.depth'"),
        (DEEP | {"model.zzz": 3}, "It has model.depth, model.gain"),
        (DEEP | {"model.depth": 2.5}, "model.depth must be a whole number, not '2.5'"),
        ({"model.layers": 3}, "stgat has no setting 'model.layers'. Did you mean 'layers'"),
        ({"strategy.zzz": 3}, "fedgat has no setting 'strategy.zzz'. It declares no SETTINGS"),
        ({"modle.depth": 3}, "There is no setting 'modle.depth'"),
    ],
)
def test_a_bad_plugin_setting_is_refused(settings, message):
    with pytest.raises(FedGATError, match=message):
        check_settings(Config.from_settings(settings))
    with pytest.raises(FedGATError, match=message):
        make_grid({key: [value] for key, value in settings.items()}, 1)


def test_a_models_settings_reach_it_and_stay_with_its_weights(sites, tmp_path):
    with pytest.raises(FedGATError, match=r"Did you mean 'model\.depth'"):
        api.train(sites, tmp_path / "typo", SMALL | DEEP | {"model.dept": 3})
    api.train(sites, tmp_path / "run", SMALL | DEEP | {"model.depth": "3"})
    assert len(api.score(sites, tmp_path / "run")["bank-01"]) == 500
    again = api.train(sites, tmp_path / "again", SMALL | {"from": str(tmp_path / "run")})
    assert again["config"]["model.depth"] == 3
    assert depth_in(tmp_path / "run") == depth_in(tmp_path / "again") == 3


def test_a_grid_of_plugin_settings_shares_its_baselines(sites, tmp_path):
    values = {key: [value] for key, value in SMALL.items()}
    values |= {"model": ["stgat", DEEP["model"]], "model.depth": ["1", "3"]}
    answer = compare(sites, tmp_path / "out", values, seeds=1, budget=0.1, jobs=1)
    deep = [f"model={DEEP['model']} model.depth={depth}" for depth in (1, 3)]
    assert list(answer["settings"]) == ["model=stgat", *deep]
    assert len(list(tmp_path.glob("out/cells/baselines-*"))) == 1


def test_a_model_trained_with_device_cpu_never_asks_for_the_gpu(sites, tmp_path, monkeypatch):
    api.train(sites, tmp_path / "run", SMALL | {"device": "cpu"})

    def asked():
        raise AssertionError("asked for a GPU")

    monkeypatch.setattr(torch.cuda, "is_available", asked)
    assert len(api.score(sites, tmp_path / "run", top=3)["bank-01"]) == 500
