"""The arguments of `fedgat coordinator` and `fedgat bank`."""

import argparse
from collections.abc import Callable
from pathlib import Path

Command = Callable[[str, str], argparse.ArgumentParser]


def add_commands(command: Command) -> None:
    _coordinator(_actions(command("coordinator", "Run a federation of separate institutions.")))
    _bank(_actions(command("bank", "Take part in a federation as one institution.")))


def _actions(party: argparse.ArgumentParser) -> Command:
    actions = party.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=summary)
        sub.add_argument("folder", type=Path, metavar="HOME", help="the folder for keys and runs")
        return sub

    return action


def _coordinator(action: Command) -> None:
    def run_options(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--out", required=True, metavar="NAME", help="a name for the results")
        sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
        sub.add_argument(
            "--bank", action="append", default=[], metavar="NAME", dest="banks", help="default: all"
        )
        sub.add_argument("--wait", type=float, metavar="SECONDS", help="for the banks to join")

    sub = action("init", "Make the coordinator's certificates.")
    sub.add_argument("--address", required=True, metavar="HOST:PORT", help="as banks reach it")
    sub.add_argument("--listen", metavar="HOST:PORT", help="default: that port, on all interfaces")

    sub = action("add", "Enrol banks, from the cards that they sent.")
    sub.add_argument("cards", type=Path, nargs="+", metavar="CARD")

    action("remove", "Remove a bank, and refuse its key.").add_argument("name", metavar="NAME")
    action("start", "Run the SuperLink and the proxy, until stopped.")
    action("status", "List the banks, and whether each is online.")
    run_options(action("train", "Train, and have each bank write its model, alerts and report."))

    sub = action("score", "Have each bank score today's books with its model from a run.")
    sub.add_argument("--run", required=True, metavar="NAME", dest="score")
    sub.add_argument("--since", metavar="TIME", help="only rows from this time on")
    sub.add_argument("--top", type=int, metavar="N", help="exactly N alerts at each bank")
    run_options(sub)


def _bank(action: Command) -> None:
    sub = action("init", "Make the bank's keys, and its card for the coordinator.")
    sub.add_argument("--site", type=Path, required=True, metavar="SITE", help="the site folder")
    sub.add_argument("--threads", type=int, default=0, metavar="N", help="default: every core")

    sub = action("join", "Pin the coordinator and the other banks.")
    sub.add_argument("federation", type=Path, metavar="FILE", help="from the coordinator")
    sub.add_argument("--replace", action="store_true", help="accept changed or removed keys")

    action("start", "Run the bank's node, until stopped.")
