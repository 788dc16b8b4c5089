"""Flower's entry point at a node. Imports are lazy: a deployed node starts a process a message."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedgat_app.deployment import NODE_CONFIG_KEY
from fedgat_app.errors import Refusal

app = ClientApp()


def simulation_only(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Refuse a message at a deployed bank.

    The simulation's messages name folders, and a bank takes none from the coordinator.
    """
    if NODE_CONFIG_KEY in context.node_config:
        raise Refusal("A bank's node works only over the live link.")
    return handle(message, context)


@app.query(mods=[simulation_only])
def roll_call(message: Message, context: Context) -> Message:
    """In simulation: say which sites this node hosts."""
    from fedgat_app.engines.flower.node import answer_roll_call

    return Message(answer_roll_call(message.content, context), reply_to=message)


@app.train(mods=[simulation_only])
def answer_requests(message: Message, context: Context) -> Message:
    """In simulation: answer a request for each of this node's sites."""
    from fedgat_app.engines.flower.node import answer

    return Message(answer(message.content, context), reply_to=message)


@app.train("live")
def join_run(message: Message, context: Context) -> Message:
    """In deployment: take up an invitation. The reply comes when the whole run has ended."""
    from fedgat_app.deployment.bank.session import answer_invitation

    home = Path(str(context.node_config[NODE_CONFIG_KEY]))
    return Message(answer_invitation(home, message.content), reply_to=message)
