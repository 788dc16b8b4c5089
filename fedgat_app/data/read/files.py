"""Finding a site's files, and getting their bytes within the size limits."""

import gzip
import re
import zlib
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from fedgat_app.data.spec import SITE_FILE
from fedgat_app.data.toml_section import suggestion
from fedgat_app.errors import FedGATError

MAX_ROWS = 50_000_000  # in a table
MAX_COLUMNS = 5_000
MAX_BYTES = 16 * 2**30  # of a file once unpacked, and of the files of one pattern
MAX_EXPANSION = 200  # of a .gz past its first chunks; ledgers shrink about tenfold
CHUNK = 2**24


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern of * and ?, in any letter case. Brackets are plain text."""
    return fnmatchcase(name.casefold(), pattern.casefold().replace("[", "[[]"))


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts V2 before V10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def find_files(folder: Path, pattern: str) -> list[Path]:
    """The files that a name or pattern stands for, in name order. All lie under `folder`."""
    relative = PurePosixPath(pattern.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or ":" in pattern or not relative.parts:
        raise FedGATError(f"{pattern!r} is outside {folder}: a site reads only its own folder.")
    if (folder / relative).is_file():
        return [folder / relative]
    found = [folder]
    for part in relative.parts:
        found = [path for parent in found for path in _matching_children(parent, part)]
    found = [path for path in found if path.is_file()]
    if not found:
        names = sorted(path.name for path in folder.glob("[!.]*") if path.name != SITE_FILE)
        hint = suggestion(pattern, names) if names else ""
        raise FedGATError(f"No file in {folder} matches {pattern!r}. {hint}".strip())
    present = set(found)
    for path in found:
        if path.suffix and path.with_suffix("") in present:
            raise FedGATError(
                f"{pattern!r} matches both {path.with_suffix('')} and {path.name}, "
                "which would count their rows twice. Move one away."
            )
    check_size(sum(path.stat().st_size for path in found), str(folder / pattern))
    return found


def _matching_children(parent: Path, pattern: str) -> list[Path]:
    """The entries of a folder that fit a pattern, in name order; none if it is no folder."""
    if not parent.is_dir():
        return []
    children = sorted(parent.iterdir(), key=lambda path: natural_order(path.name))
    # Editors and macOS leave hidden companions beside a file.
    visible = [path for path in children if not path.name.startswith((".", "~$"))]
    return [path for path in visible if matches(path.name, pattern)]


def read_bytes(path: Path) -> bytearray:
    """A file's content, unpacked if it is a .gz."""
    packed_size = path.stat().st_size
    content = bytearray()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            while chunk := stream.read(CHUNK):
                content += chunk
                check_size(len(content), str(path))
                if len(content) > max(4 * CHUNK, MAX_EXPANSION * packed_size):
                    raise FedGATError(
                        f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size."
                    )
    except (OSError, EOFError, zlib.error) as error:
        raise FedGATError(f"{path} cannot be read: {error}") from None
    return content


def check_size(size: int, what: str) -> None:
    """Refuse more than MAX_BYTES. `what` is the subject of the message."""
    if size > MAX_BYTES:
        raise FedGATError(f"{what} is larger than the limit of {MAX_BYTES // 2**30} GiB.")


def check_shape(rows: int, columns: int, what: str) -> None:
    """Refuse more than MAX_ROWS or MAX_COLUMNS. `what` is the subject of the message."""
    if rows > MAX_ROWS:
        raise FedGATError(f"{what} has more than the limit of {MAX_ROWS:,} rows.")
    if columns > MAX_COLUMNS:
        raise FedGATError(f"{what} has more than the limit of {MAX_COLUMNS:,} columns.")
