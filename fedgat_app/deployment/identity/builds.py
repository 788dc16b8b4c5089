"""The app as Flower ships it to the banks, and the check that a bank makes before running it."""

import hashlib
import tomllib
import zipfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import tomli_w

from fedgat_app import __version__
from fedgat_app.config import Scalar

PACKAGE = Path(__file__).resolve().parents[2]
APP_ID = "fedgat/fedgat"
COMPONENTS = {
    "serverapp": f"{PACKAGE.name}.server_app:app",
    "clientapp": f"{PACKAGE.name}.client_app:app",
}
PROJECT_FILE = "pyproject.toml"
MANIFEST = ".info/CONTENT"  # Flower adds it to every bundle
MOST_BYTES = 2**25  # of a bundle, unpacked

Files = dict[str, bytes]  # by their paths in a bundle


def installed_files() -> Files:
    """The source of this package, as it is on disk now."""
    paths = sorted(PACKAGE.rglob("*.py"))
    return {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}


def installed_id() -> str:
    """The installed build's version and a short hash, for people to compare.

    `is_approved` does not use it, and compares every byte.
    """
    files = installed_files()
    lines = [f"{hashlib.sha256(files[name]).hexdigest()} {name}\n" for name in sorted(files)]
    return f"{__version__}+{hashlib.sha256(''.join(lines).encode()).hexdigest()[:12]}"


def bundle(files: Files, run_config: Mapping[str, Scalar]) -> bytes:
    """A Flower app bundle of these files, with `run_config` as its default settings."""
    from flwr.cli.build import build_fab_from_files

    project = {"name": "fedgat", "version": __version__}
    app = {"publisher": "fedgat", "components": COMPONENTS, "config": run_config}
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    content, _ = build_fab_from_files({PROJECT_FILE: text.encode(), **files})
    return content


def is_approved(content: bytes, approved: Files) -> bool:
    """Whether a bundle holds exactly the approved code, and starts it at the usual place.

    Its settings are free to differ: a bank reads none of them.
    """
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            entries = archive.infolist()
            if sorted(archive.namelist()) != sorted([*approved, PROJECT_FILE, MANIFEST]):
                return False
            if sum(entry.file_size for entry in entries) > MOST_BYTES:
                return False
            if any(archive.read(name) != code for name, code in approved.items()):
                return False
            document = tomllib.loads(archive.read(PROJECT_FILE).decode())
        project, app = document["project"], document["tool"]["flwr"]["app"]
        # Flower makes a folder's name from the id and the version.
        found = (f"{app['publisher']}/{project['name']}", project["version"], app["components"])
    except Exception:  # whatever cannot be read is not the approved build
        return False
    return found == (APP_ID, __version__, COMPONENTS)
