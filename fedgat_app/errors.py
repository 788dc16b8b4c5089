"""The one error that users see."""


class FedGATError(Exception):
    """A failure that the user can mend. Commands print its message, with no traceback."""


class Refusal(FedGATError):
    """A site's reason for not doing as asked. It quotes no data, so the coordinator is told it."""


class SiteFailed(FedGATError):
    """What the coordinator learns of any other failure at a site: that it happened."""

    def __init__(self, site: str) -> None:
        super().__init__(f"Site {site} failed (site-error). The cause is in its own error.log.")
        self.site = site
