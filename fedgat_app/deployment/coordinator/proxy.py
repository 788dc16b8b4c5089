"""nginx, which serves the coordinator's one public port. Its rules are in server/nginx.conf."""

import grp
import os
import pwd
import shutil
from pathlib import Path
from string import Template

from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import split_address
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.errors import FedGATError


def proxy_command(home: Coordinator, private: Path, superlink: str) -> list[str]:
    """Write nginx's configuration into the folder `private`, and return the command to run.

    It forwards to the SuperLink at the address `superlink`, and to the live link at the socket
    `private`/link.
    """
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        raise FedGATError("The coordinator needs nginx. On Debian: apt-get install nginx")
    split_address(home.listen)  # refuses any other text, before it reaches the configuration
    for name in ("server.pem", "server.key"):
        (private / name).symlink_to(home.folder / name)  # so that no path needs quoting
    values = {"LISTEN": home.listen, "SUPERLINK": superlink, "PRIVATE": private}
    (private / "nginx.conf").write_text(_template().safe_substitute(values))
    command = [nginx, "-e", "stderr", "-p", str(private), "-c", str(private / "nginx.conf")]
    if os.geteuid() == 0:  # nginx's workers then give up root, and must still reach the socket
        private.chmod(0o711)
        group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name  # not the same everywhere
        command += ["-g", f"user nobody {group};"]
    return command


def _template() -> Template:
    in_wheel = Path(__file__).with_name("nginx.conf")  # pyproject.toml puts it there
    in_checkout = builds.PACKAGE.parent / "server" / "nginx.conf"
    return Template((in_wheel if in_wheel.exists() else in_checkout).read_text())
