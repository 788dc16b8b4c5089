"""Every command's arguments. Each command names the function that gets them, as module:name."""

from argparse import ArgumentParser, _SubParsersAction
from pathlib import Path
from typing import TypeAlias

from fedgat_app import __version__
from fedgat_app.errors import FedGATError

Subcommands: TypeAlias = "_SubParsersAction[ArgumentParser]"

SITES_HELP = "a site folder, or a folder of them"


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="fedgat", description="Federated graph fraud detection.")
    root.add_argument("--version", action="version", version=f"fedgat {__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    _add_demo(commands)
    _add_site_commands(commands)
    _add_run_commands(commands)
    _add_coordinator_commands(commands)
    _add_bank_commands(commands)
    return root


def parse_settings(pairs: list[str]) -> dict[str, str]:
    """The values of --set, by their keys."""
    settings = {}
    for pair in pairs:
        if "=" not in pair:
            raise FedGATError(f"--set takes KEY=VALUE, not '{pair}'.")
        key, value = pair.split("=", 1)
        settings[key.strip()] = value
    return settings


def _add_demo(commands: Subcommands) -> None:
    summary = "Train five generated banks, and write their report and alerts."
    sub = _command(commands, "run_commands:demo", summary)
    sub.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    _add_training_options(sub)


def _add_site_commands(commands: Subcommands) -> None:
    sub = _command(commands, "site_commands:partition", "Cut a data set into site folders.")
    sub.add_argument("spec", metavar="SPEC", help="a TOML file, or a name such as elliptic")
    sub.add_argument("--data", type=Path, required=True, metavar="DIR")
    sub.add_argument("--out", type=Path, required=True, metavar="SITES")
    sub.add_argument("--by", help="a column, time, random, louvain or metis")
    sub.add_argument("--sites", type=int, metavar="N")
    sub.add_argument("--seed", type=int)

    sub = _command(commands, "site_commands:init", "Draft a site.toml from the files in a folder.")
    sub.add_argument("folder", type=Path, metavar="FOLDER")

    summary = "Say what was understood of a site, and name likely mistakes."
    sub = _command(commands, "site_commands:check", summary)
    sub.add_argument("sites", type=Path, metavar="SITE", help=SITES_HELP)


def _add_run_commands(commands: Subcommands) -> None:
    sub = _command(commands, "run_commands:train", "Simulate a federation of these sites.")
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES_HELP)
    sub.add_argument("--out", type=Path, required=True, metavar="RUN")
    _add_training_options(sub)

    sub = _command(commands, "run_commands:audit", "Summarise what left each site.")
    sub.add_argument("path", type=Path, metavar="RUN", help="a run, a site's part, or egress.jsonl")

    summary = "Measure what joining adds to each site's own trees."
    sub = _command(commands, "run_commands:compare", summary)
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES_HELP)
    sub.add_argument("--out", type=Path, required=True, metavar="DIR", help="run again to resume")
    _add_set_option(sub, "KEY=A,B")
    sub.add_argument("--seeds", type=int, default=3, metavar="N", help="default: %(default)s")
    sub.add_argument(
        "--budget", default="2%", metavar="SHARE", help="of rows, as alerts; default: %(default)s"
    )
    sub.add_argument("--jobs", type=int, metavar="N", help="runs at a time; default: one a core")

    summary = "Write each site's rows, highest risk first, with reasons for alerts."
    sub = _command(commands, "run_commands:score", summary)
    sub.add_argument("sites", type=Path, metavar="SITES", help=SITES_HELP)
    sub.add_argument("--run", type=Path, required=True, metavar="RUN")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--since", metavar="TIME", help="only rows from this time on")
    sub.add_argument("--top", type=int, metavar="N", help="exactly N alerts at each site")


def _add_coordinator_commands(commands: Subcommands) -> None:
    actions = _group(commands, "coordinator", "Run a federation of separate institutions.")

    sub = _action(actions, "coordinator_commands:init", "Make the coordinator's certificates.")
    sub.add_argument("--address", required=True, metavar="HOST:PORT", help="as banks reach it")
    sub.add_argument("--listen", metavar="HOST:PORT", help="default: that port, on all interfaces")

    summary = "Enrol banks, from the cards that they sent."
    sub = _action(actions, "coordinator_commands:add", summary)
    sub.add_argument("cards", type=Path, nargs="+", metavar="CARD")

    sub = _action(actions, "coordinator_commands:remove", "Remove a bank, and refuse its key.")
    sub.add_argument("name", metavar="NAME")

    summary = "Run the SuperLink and the proxy, until stopped."
    _action(actions, "coordinator_commands:start", summary)

    _action(actions, "coordinator_commands:status", "List the banks, and whether each is online.")

    summary = "Train, and have each bank write its model, alerts and report."
    sub = _action(actions, "coordinator_commands:train", summary)
    _add_deployed_run_options(sub)

    summary = "Have each bank score today's books with its model from a run."
    sub = _action(actions, "coordinator_commands:score", summary)
    sub.add_argument("--run", required=True, metavar="NAME", dest="score")
    sub.add_argument("--since", metavar="TIME", help="only rows from this time on")
    sub.add_argument("--top", type=int, metavar="N", help="exactly N alerts at each bank")
    _add_deployed_run_options(sub)


def _add_bank_commands(commands: Subcommands) -> None:
    actions = _group(commands, "bank", "Take part in a federation as one institution.")

    summary = "Make the bank's keys, and its card for the coordinator."
    sub = _action(actions, "bank_commands:init", summary)
    sub.add_argument("--site", type=Path, required=True, metavar="SITE", help="the site folder")
    sub.add_argument("--threads", type=int, default=0, metavar="N", help="default: every core")

    sub = _action(actions, "bank_commands:join", "Pin the coordinator and the other banks.")
    sub.add_argument("federation", type=Path, metavar="FILE", help="from the coordinator")
    sub.add_argument("--replace", action="store_true", help="accept changed or removed keys")

    _action(actions, "bank_commands:start", "Run the bank's node, until stopped.")


def _command(commands: Subcommands, function: str, summary: str) -> ArgumentParser:
    """Add a command that has the name of `function`, and calls it."""
    _, name = function.split(":")
    sub = commands.add_parser(name, help=summary, description=summary)
    sub.set_defaults(function=function)
    return sub


def _group(commands: Subcommands, name: str, summary: str) -> Subcommands:
    """Add a command that is followed by an action, as in `fedgat bank start`."""
    group = commands.add_parser(name, help=summary, description=summary)
    return group.add_subparsers(required=True, metavar="ACTION")


def _action(actions: Subcommands, function: str, summary: str) -> ArgumentParser:
    """Add an action to a group. Each takes the party's home first."""
    sub = _command(actions, function, summary)
    sub.add_argument("folder", type=Path, metavar="HOME", help="the folder for keys and runs")
    return sub


def _add_set_option(sub: ArgumentParser, metavar: str = "KEY=VALUE") -> None:
    sub.add_argument("--set", action="append", default=[], metavar=metavar, dest="settings")


def _add_training_options(sub: ArgumentParser) -> None:
    _add_set_option(sub)
    sub.add_argument("--engine", choices=("flower", "inline"), default="flower")


def _add_deployed_run_options(sub: ArgumentParser) -> None:
    sub.add_argument("--out", required=True, metavar="NAME", help="a name for the results")
    _add_set_option(sub)
    sub.add_argument(
        "--bank", action="append", default=[], metavar="NAME", dest="banks", help="default: all"
    )
    sub.add_argument("--wait", type=float, metavar="SECONDS", help="for the banks to join")
