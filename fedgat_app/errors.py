"""The one error that users see."""


class FedGATError(Exception):
    """A failure that the user can mend. Commands print its message, with no traceback."""
