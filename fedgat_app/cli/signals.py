"""How a command ends when it is signalled."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Treat each signal that ends a command as Ctrl-C: unwind, so that it tidies up, and exit."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        is_echo = bool(received) and number == signal.SIGHUP  # the shell sends one, then the kernel
        received.append(number)
        if not is_echo:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in _signals_to_catch()}
    try:
        yield
    except BaseException as error:
        # Unwinding can raise something else, such as a write to a terminal that has gone.
        if not (received or isinstance(error, KeyboardInterrupt)):
            raise
        with suppress(OSError):
            print("fedgat: interrupted.", file=sys.stderr, flush=True)
        # A normal exit would wait for the sites' threads to finish their round.
        os._exit(128 + (received[0] if received else signal.SIGINT))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _signals_to_catch() -> list[signal.Signals]:
    """SIGINT and SIGTERM always, and SIGHUP and SIGQUIT unless they are being ignored.

    So SIGHUP stays ignored under nohup. A script's background job starts with SIGINT ignored too,
    but only so that Ctrl-C misses it.
    """
    caught = [signal.SIGINT, signal.SIGTERM]
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:
            caught.append(number)
    return caught
