"""Going on without sites that drop out, and taking them back."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster, SitesLost
from fedgat_app.progress import Say

Value = TypeVar("Value")


class Quorum:
    """The rule for which sites a step of the run is taken with.

    Args:
        roster: The line to the sites. Its group changes as they leave and return.
        members: All the sites of the run.
        least: The fewest that it goes on with. 0 is all of them.
        masked: Whether each new group masks its sums.
        say: For news of sites that leave and return.
    """

    def __init__(
        self, roster: Roster, members: list[str], *, least: int, masked: bool, say: Say
    ) -> None:
        self.roster, self._members = roster, members
        self._least = min(least or len(members), len(members))
        self._masked, self._say = masked, say

    @property
    def absent(self) -> list[str]:
        """The members that are not in the present group."""
        return [name for name in self._members if name not in self.roster.sites]

    def run(self, attempt: Callable[[], Value], only: Sequence[str] = ()) -> Value:
        """Call `attempt` with the sites that are connected, and again without any that it loses.

        Nothing is tried again after a reveal: one sum taken from the other would leave the share
        of the lost sites. With `only`, exactly those sites are needed.
        """
        roster = self.roster
        group, least = sorted({*roster.sites, *roster.connected()}), self._least
        if only:
            group, least = list(only), len(only)
        reveals = roster.reveals
        if returned := sorted(set(group) - set(roster.sites)):
            self._say(f"{', '.join(returned)} returned.")
        while True:
            try:
                if group != roster.sites or returned:
                    roster.form_group(group, masked=self._masked)
                return attempt()
            except SitesLost as lost:
                group = [site for site in group if site not in lost.sites]
                if len(group) < least:
                    reason = f"This run needs {least} sites"
                    raise FedGATError(f"{lost} {reason}, so it stops.") from None
                if roster.reveals != reveals:
                    reason = "Part of this round is summed already"
                    raise FedGATError(f"{lost} {reason}, so it stops.") from None
                self._say(f"{lost} Going on with {len(group)} sites.")
                if len(group) < 3:
                    self._say("With fewer than three, a sum no longer hides a site's update.")
