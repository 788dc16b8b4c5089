"""What Flower's processes need around them, in a simulation and in deployment."""

import os
import socket
import sysconfig

# They keep Flower and Ray from contacting other hosts. flower-env.sh sets the same ones, and
# docs/flower.md says what each is for.
SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_ADDRESS": "local",
    "TPU_VISIBLE_CHIPS": "",
}


def inherited_variables() -> dict[str, str]:
    """This process's environment, without the user's own settings for Flower."""
    return {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}


def search_path() -> str:
    """A PATH that begins with this Python's scripts, since Flower starts its commands by name."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def free_port() -> int:
    """A port on loopback that nothing is using at this moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
