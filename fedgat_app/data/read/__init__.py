"""A site's files as typed tables, and then as a `Ledger`."""
