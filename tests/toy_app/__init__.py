"""A tiny Flower app that does what its `do` setting says, to try the launcher on."""
