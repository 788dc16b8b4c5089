"""From a ledger to a model's inputs: named columns, derived ones, and their encoding."""
