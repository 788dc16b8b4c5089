"""Everything that can cross between a site and the coordinator."""
