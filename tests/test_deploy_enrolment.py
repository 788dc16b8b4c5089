"""Enrolment, the approval of a build, and the files that get deployed. Nothing here listens."""

import hashlib
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest
import yaml
from cluster import ROOT, needs
from flwr.app import Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import load_and_validate
from flwr.common.config import get_fused_config_from_fab
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.run import Run

from fedgat_app import __version__, client_app
from fedgat_app.config import Config
from fedgat_app.deployment import NODE_CONFIG_KEY
from fedgat_app.deployment.bank.supernode import may_run
from fedgat_app.deployment.coordinator.run_options import RunOptions
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import Card, Federation, fingerprint
from fedgat_app.deployment.identity.homes import Bank, Coordinator
from fedgat_app.engines.direct import stand_in_for_flower
from fedgat_app.engines.flower.node import NodeSetup
from fedgat_app.errors import FedGATError, Refusal
from fedgat_app.protocol import carrier


def new_bank(folder, name, home=None):
    site = folder / f"site-of-{home or name}"
    site.mkdir()
    (site / "site.toml").write_text(
        f'name = "{name}"\n[nodes]\nfile = "a.csv"\nid = "id"\nlabel = "y"\nfeatures = ["x"]\n'
    )
    return Bank.create(folder / (home or name), site)


@pytest.fixture
def parties(tmp_path):
    coordinator = Coordinator.create(tmp_path / "coordinator", "fedgat.example:8443")
    banks = [new_bank(tmp_path, name) for name in ("a", "b")]
    coordinator.add([bank.card for bank in banks])
    return coordinator, *banks


def test_only_public_halves_travel_and_secrets_are_private(parties):
    coordinator, a, _ = parties
    travelling = (a.folder / "card.toml").read_text()
    travelling += (coordinator.folder / "federation.toml").read_text()
    assert "PRIVATE" not in travelling
    for kind in ("sealing", "sketch"):
        assert a.key(kind).read_bytes().hex() not in travelling
    keys = [*a.folder.glob("*.key"), *coordinator.folder.glob("*.key")]
    assert len(keys) == 4
    assert not any(path.stat().st_mode & 0o077 for path in [*keys, a.folder, coordinator.folder])


def test_a_home_is_never_made_twice(parties):
    coordinator, a, _ = parties
    card = a.card
    with pytest.raises(FedGATError, match="already exists"):
        Bank.create(a.folder, a.folder.parent / "site-of-a")
    with pytest.raises(FedGATError, match="already exists"):
        Coordinator.create(coordinator.folder, "fedgat.example:8443")
    assert a.card == card


def test_two_nodes_with_one_name_or_one_key_are_refused(parties, tmp_path):
    coordinator, a, _ = parties
    with pytest.raises(FedGATError, match="one name: A, a"):
        coordinator.add([new_bank(tmp_path, "A", home="other").card])
    with pytest.raises(FedGATError, match="one key: a, c"):
        coordinator.add([replace(a.card, name="c")])
    coordinator.add([a.card])
    assert list(coordinator.federation.cards) == ["a", "b"]


def test_a_bank_keeps_its_pins_unless_told_to_replace_them(parties, tmp_path):
    coordinator, a, b = parties
    a.join(coordinator.federation)
    coordinator.add([new_bank(tmp_path, "c").card])
    a.join(pinned := coordinator.federation)

    coordinator.remove("b")
    with pytest.raises(FedGATError, match="does not hold b with this bank's keys"):
        b.join(coordinator.federation)
    coordinator.add([new_bank(tmp_path, "b", home="other").card])
    with pytest.raises(FedGATError, match="pinned for b"):
        a.join(coordinator.federation)
    other_ca = Coordinator.create(tmp_path / "second", pinned.address).federation.ca
    with pytest.raises(FedGATError, match="pinned for the coordinator"):
        a.join(replace(pinned, ca=other_ca))
    assert a.federation == pinned

    a.join(coordinator.federation, replace_pins=True)
    assert fingerprint(a.federation) == fingerprint(coordinator.federation) != fingerprint(pinned)


def test_files_survive_mail_and_a_wrong_file_is_named(parties, tmp_path):
    coordinator, a, _ = parties
    mailed = tmp_path / "mailed.toml"
    text = (coordinator.folder / "federation.toml").read_text()
    mailed.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Federation.read(mailed) == coordinator.federation

    mailed.write_text(text.replace("MII", "X", 1))
    with pytest.raises(FedGATError, match="is not the coordinator's federation file"):
        Federation.read(mailed)
    for wrong in (a.key("node"), a.key("sealing"), mailed):
        with pytest.raises(FedGATError, match="is not a card"):
            Card.read(wrong)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, {"out": "../up"}, "not a run's name"),
        ({}, {"out": "x.partial"}, "not a run's name"),
        ({}, {"from": "/data/run"}, "not a run's name"),
        ({}, {"from": "y"}, "no finished training run named y"),
        ({}, {"sites": "/data"}, "is for simulation"),
        ({}, {"model": "other:Model"}, "not inside the approved app"),
        ({}, {"strategy": "other:Strategy"}, "not inside the approved app"),
        ({"score": "y"}, {}, "no finished training run named y"),
        ({"banks": ["z"]}, {}, "z is not one of the banks: a, b"),
    ],
)
def test_a_mistaken_run_is_refused_before_any_bank_hears(parties, options, settings, message):
    with pytest.raises(FedGATError, match=message):
        RunOptions(**options).check(parties[0], Config.from_settings({"out": "x"} | settings))


def test_a_command_says_when_the_coordinator_is_not_running(parties):
    command = [sys.executable, "-m", "fedgat_app.cli", "coordinator", "train", parties[0].folder]
    done = subprocess.run([*command, "--out=x"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("fedgat: The coordinator is not running.")


def offered(content, **changes):
    digest = hashlib.sha256(content).hexdigest()
    claims = {"fab_id": builds.APP_ID, "fab_version": __version__, "fab_hash": digest}
    claims["primary_task_type"] = TaskType.SERVER_APP
    return replace(Run.create_empty(1), **claims | changes), Fab(digest, content, {})


def rezipped(content, name, change):
    with zipfile.ZipFile(BytesIO(content)) as old, zipfile.ZipFile(out := BytesIO(), "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return out.getvalue()


def test_a_bank_approves_exactly_its_own_build():
    files = builds.installed_files()
    own = builds.bundle(files, RunOptions().run_config(Config(rounds=3)))
    assert may_run(*offered(own), files)
    load_and_validate(ROOT / "pyproject.toml")  # `flwr run .` checks this, then sends:
    assert may_run(*offered(build_fab_from_disk(ROOT)), files)

    edited = "fedgat_app/site/gate.py"
    others = [
        builds.bundle(files | {edited: files[edited] + b"\n"}, {}),
        builds.bundle(files | {"numpy.py": b""}, {}),
        builds.bundle({name: files[name] for name in files if name != edited}, {}),
        rezipped(own, "pyproject.toml", lambda text: text.replace(b"client_app:", b"cli:")),
        rezipped(own, "pyproject.toml", lambda text: text.replace(b'r = "fedgat', b'r = "..')),
        b"not an archive",
    ]
    assert not any(may_run(*offered(content), files) for content in others)
    for claim in ({"fab_id": "a/b"}, {"fab_version": ".."}, {"fab_hash": "0" * 64}):
        assert not may_run(*offered(own, **claim), files)
    assert not may_run(*offered(own, primary_task_type=TaskType.AGENT_APP), files)


def test_a_setting_with_a_dot_survives_the_bundle():
    settings = {"model": "own:Net", "model.depth": 3}
    content = builds.bundle(builds.installed_files(), settings)
    assert get_fused_config_from_fab(content, Run.create_empty(1)) == settings


@pytest.mark.parametrize("kind", [carrier.ROLL_CALL, carrier.MESSAGE_TYPE])
def test_a_bank_does_not_answer_the_simulation_s_messages(kind, tmp_path):
    stand_in_for_flower()
    setup = NodeSetup(str(tmp_path), str(tmp_path), threads=1, use_actors=False)
    context = Context(1, 2, {NODE_CONFIG_KEY: str(tmp_path)}, RecordDict(), {})
    with pytest.raises(Refusal, match="only over the live link"):
        client_app.app(Message(setup.records(), 2, kind), context)


def mounts(service):
    """Whether each volume is read-only. Compose 1 prints source:target:mode, and later a table."""
    return dict(
        (m.split(":")[0], m.endswith(":ro"))
        if isinstance(m, str)
        else (m["source"], m.get("read_only", False))
        for m in service["volumes"]
    )


@needs("docker-compose")
@pytest.mark.parametrize("gpu", [False, True])
def test_compose_gives_each_bank_only_its_own_data(gpu):
    files = ["-f", "docker-compose.yml", *["-f", "docker-compose.gpu.yml"] * gpu]
    shown = subprocess.run(["docker-compose", *files, "config"], cwd=ROOT, capture_output=True)
    assert shown.returncode == 0, shown.stderr
    services = yaml.safe_load(shown.stdout)["services"]
    banks = {name: service for name, service in services.items() if name.startswith("bank-")}
    assert len(banks) == int(services["coordinator"]["environment"]["FEDGAT_BANKS"]) == 5
    for name, bank in banks.items():
        assert mounts(bank) == {f"{name}-site": True, f"{name}-home": False, "post": False}
        assert ("nvidia" in json.dumps(bank)) == gpu
    assert not any("ports" in service for service in services.values())
    assert not any("bank" in volume for volume in mounts(services["coordinator"]))
