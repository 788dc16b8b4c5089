"""A site's ledger, its site.toml, and how its rows are split."""
