"""Names that the locale's encoding cannot write, as a site's may be under LC_ALL=C."""

import os
from collections.abc import Iterable

from fedgat_app.errors import FedGATError


def check_file_names(names: Iterable[str]) -> None:
    """Refuse a name that no file can have in this locale."""
    for name in names:
        try:
            os.fsencode(name)
        except UnicodeEncodeError as error:
            raise FedGATError(locale_advice(error)) from None


def locale_advice(error: UnicodeEncodeError) -> str:
    return (
        f"{error.object} cannot be written in this locale's encoding, {error.encoding}. "
        "Set PYTHONUTF8=1, or use a UTF-8 locale."
    )
