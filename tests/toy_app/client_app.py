import json
import os
from pathlib import Path

import ray
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@app.query()
def describe(message, context):
    if message.content["request"]["die"]:
        os._exit(1)
    reply = {
        "pid": os.getpid(),
        "cpus": ray.cluster_resources()["CPU"],
        "address": ray.util.get_node_ip_address(),
        "skips-metadata": (Path.home() / "ray_bootstrap_config.yaml").exists(),
        "environment": json.dumps(dict(os.environ)),
    }
    return Message(RecordDict({"reply": ConfigRecord(reply)}), reply_to=message)
