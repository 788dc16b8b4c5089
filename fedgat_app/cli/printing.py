"""What both `fedgat coordinator` and `fedgat bank` print."""

from fedgat_app.deployment.identity.enrolment import Federation, fingerprint


def say(line: str) -> None:
    """Print a line at once, with no control characters: a bank's refusal is its own text."""
    from fedgat_app.report.console import printable

    print(printable(line), flush=True)


def print_fingerprints(federation: Federation) -> None:
    for card in federation.banks:
        print(f"{fingerprint(card)}  {card.name}")
    print(f"{fingerprint(federation)}  the federation at {federation.address}")
