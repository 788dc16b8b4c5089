"""Flower's entry point at a node. Imports are lazy: a deployed node starts a process a message."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

app = ClientApp()


@app.query()
def roll_call(message: Message, context: Context) -> Message:
    from fedgat_app.engines.hosted import answer_roll_call

    return Message(answer_roll_call(message.content, context), reply_to=message)


@app.train()
def work(message: Message, context: Context) -> Message:
    from fedgat_app.engines.hosted import answer

    return Message(answer(message.content, context), reply_to=message)
