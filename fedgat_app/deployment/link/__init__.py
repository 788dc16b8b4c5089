"""The live link between a bank and the coordinator."""
