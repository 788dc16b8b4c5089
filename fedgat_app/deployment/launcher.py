"""How a bank's service and the coordinator's start their processes."""

import os
import subprocess

from filelock import AcquireReturnProxy

from fedgat_app.deployment.identity.homes import Home
from fedgat_app.engines.flower.environment import SWITCHES, inherited_variables, search_path
from fedgat_app.storage.janitor import Janitor
from fedgat_app.storage.lock import hold

FLOWER_LOG = "flower.log"


def switches() -> dict[str, str]:
    """Variables with which Flower contacts no outside host, and loopback avoids any proxy."""
    excepted = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return SWITCHES | {"no_proxy": f"127.0.0.1,localhost,{excepted}".rstrip(",")}


def hold_service_lock(home: Home) -> AcquireReturnProxy:
    """Become the one service of this home, and make the folder for its logs."""
    home.logs.mkdir(exist_ok=True)
    return hold(home.folder / "service.lock", f"The service for {home.folder} is already running.")


class Launcher:
    """Starts processes in a party's home, with `variables` set. The janitor ends them."""

    def __init__(
        self, janitor: Janitor, home: Home, variables: dict[str, str] | None = None
    ) -> None:
        self._janitor = janitor
        self._home = home
        own = {
            "FLWR_HOME": str(janitor.folder()),  # new, for Flower trusts what it unpacked before
            "FLWR_LOG_LEVEL": "WARNING",
            "PATH": search_path(),
        }
        self._environment = inherited_variables() | switches() | own | (variables or {})

    def start(self, command: list[str], log: str = FLOWER_LOG) -> subprocess.Popen[bytes]:
        """Start a command, which appends its output to the file `log` in the home's logs."""
        return self._janitor.start(
            command, environment=self._environment, cwd=self._home.folder, log=self._home.logs / log
        )
