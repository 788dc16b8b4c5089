import json
import os
import signal
import time
from pathlib import Path

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp

from fedgat_app.errors import FedGATError
from fedgat_app.progress import Listener, RoundDone

app = ServerApp()


def ask_all(grid, **request):
    content = {"request": ConfigRecord(request)}
    messages = [Message(RecordDict(content), node, "query") for node in grid.get_node_ids()]
    replies = grid.send_and_receive(messages)
    return [None if reply.has_error() else dict(reply.content["reply"]) for reply in replies]


@app.main()
def main(grid, context):
    run_simulation(grid, context, Listener(print))


def run_simulation(grid, context, listener):
    config = context.run_config
    match config["do"]:
        case "refuse":
            raise FedGATError(config["message"])
        case "divide":
            print(1 / 0)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "show-home":
            print("HOME is", Path.home())
        case "work":
            print(json.dumps(config))
            while not Path(config["go"]).exists():  # made by whoever receives the line above
                time.sleep(0.05)
            while len(list(grid.get_node_ids())) < config["nodes"]:
                time.sleep(0.05)
            print(json.dumps(ask_all(grid, die=False)))
            listener.round_done(RoundDone(1, 2, 0.5, None))
            print(json.dumps(ask_all(grid, die=True)), end="")
