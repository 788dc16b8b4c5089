"""The `fedgat` command. Each subcommand imports what it needs, so that --help is quick."""

import argparse
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedgat_app import __version__
from fedgat_app.cli.deployment_arguments import add_commands
from fedgat_app.errors import FedGATError

SITES = "a site folder, or a folder of them"


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="fedgat", description="Federated graph fraud detection.")
    root.add_argument("--version", action="version", version=f"fedgat {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def training_options(sub: argparse.ArgumentParser, engine: str) -> None:
        sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
        sub.add_argument("--engine", choices=("flower", "inline"), default=engine)

    sub = command("demo", "Train five generated banks, and write their report and alerts.")
    sub.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    training_options(sub, "flower")

    sub = command("partition", "Cut a data set into site folders.")
    sub.add_argument("spec", metavar="SPEC", help="a TOML file, or a name such as elliptic")
    sub.add_argument("--data", type=Path, required=True, metavar="DIR")
    sub.add_argument("--out", type=Path, required=True, metavar="SITES")
    sub.add_argument("--by", help="a column, time, random, louvain or metis")
    sub.add_argument("--sites", type=int, metavar="N")
    sub.add_argument("--seed", type=int)

    sub = command("init", "Draft a site.toml from the files in a folder.")
    sub.add_argument("folder", type=Path, metavar="FOLDER")

    sub = command("check", "Say what was understood of a site, and name likely mistakes.")
    sub.add_argument("sites", type=Path, metavar="SITE", help=SITES)

    sub = command("train", "Simulate a federation of these sites.")
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES)
    sub.add_argument("--out", type=Path, required=True, metavar="RUN")
    training_options(sub, "flower")

    sub = command("audit", "Summarise what left each site.")
    sub.add_argument("path", type=Path, metavar="RUN", help="a run, a site's part, or egress.jsonl")

    sub = command("compare", "Measure what joining adds to each site's own trees.")
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES)
    sub.add_argument("--out", type=Path, required=True, metavar="DIR", help="run again to resume")
    sub.add_argument("--set", action="append", default=[], metavar="KEY=A,B", dest="settings")
    sub.add_argument("--seeds", type=int, default=3, metavar="N", help="default: %(default)s")
    sub.add_argument(
        "--budget", default="2%", metavar="SHARE", help="of rows, as alerts; default: %(default)s"
    )
    sub.add_argument("--jobs", type=int, metavar="N", help="runs at a time; default: one a core")

    sub = command("score", "Write each site's rows, highest risk first, with reasons for alerts.")
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES)
    sub.add_argument("--run", type=Path, required=True, metavar="RUN")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--since", metavar="TIME", help="only rows from this time on")
    sub.add_argument("--top", type=int, metavar="N", help="exactly N alerts at each site")

    add_commands(command)
    return root


def main(arguments: list[str] | None = None) -> None:
    options = vars(parser().parse_args(arguments))
    try:
        module, name = "cli.commands", options.pop("command")
        if action := options.pop("action", None):
            module, name = "cli.deployment_commands", f"{name}_{action}"
        with _ending_tidily():
            pkgutil.resolve_name(f"fedgat_app.{module}:{name}")(**options)
    except (FedGATError, OSError) as error:
        sys.exit(f"fedgat: {error}")
    except MemoryError:
        sys.exit("fedgat: out of memory. A smaller batch-size or fewer neighbours needs less.")


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """Treat each signal that ends a command as Ctrl-C: unwind, so that it tidies up, and exit."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        is_echo = bool(received) and number == signal.SIGHUP  # the shell sends one, then the kernel
        received.append(number)
        if not is_echo:
            raise KeyboardInterrupt

    # SIGHUP stays ignored under nohup. A script's background job starts with SIGINT ignored too,
    # but only so that Ctrl-C misses it.
    heeded = [s for s in (signal.SIGHUP, signal.SIGQUIT) if signal.getsignal(s) != signal.SIG_IGN]
    previous = {s: signal.signal(s, interrupt) for s in (signal.SIGINT, signal.SIGTERM, *heeded)}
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
