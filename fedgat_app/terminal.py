"""Printing where the locale cannot write every character."""

import codecs
import io
import sys


def escape_unencodable_output() -> None:
    """Have stdout escape a character that its encoding lacks, where it would raise an error."""
    codecs.register_error("fedgat-escape", _escape)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="fedgat-escape")


def _escape(error: UnicodeError) -> tuple[str | bytes, int]:
    """The original bytes of a path that could not be decoded, or else a backslash escape."""
    assert isinstance(error, UnicodeEncodeError)  # stdout is only written
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)
