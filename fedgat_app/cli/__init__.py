"""The `fedgat` command.

arguments.py              every command's arguments, and the function that it calls
site_commands.py          partition, init, check
run_commands.py           demo, train, compare, score, audit
coordinator_commands.py   fedgat coordinator ...
bank_commands.py          fedgat bank ...

A command's module is imported only when the command runs, so that --help is quick.
"""

import atexit
import gc
import pkgutil
import sys

from fedgat_app.cli.arguments import parser
from fedgat_app.cli.signals import signals_as_interrupts
from fedgat_app.errors import FedGATError
from fedgat_app.storage.file_names import locale_advice
from fedgat_app.terminal import escape_unencodable_output


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A failure that the user can mend exits with one message, and no traceback."""
    # Or else Python's last collections walk all of torch's objects, for most of a second.
    atexit.register(gc.freeze)
    escape_unencodable_output()
    options = vars(parser().parse_args(arguments))
    function_name = options.pop("function")
    try:
        with signals_as_interrupts():
            function = pkgutil.resolve_name(f"fedgat_app.cli.{function_name}")
            function(**options)
    except (FedGATError, OSError) as error:
        sys.exit(f"fedgat: {error}")
    except UnicodeEncodeError as error:
        sys.exit(f"fedgat: {locale_advice(error)}")
    except MemoryError:
        sys.exit("fedgat: out of memory. A smaller batch-size or fewer neighbours needs less.")
