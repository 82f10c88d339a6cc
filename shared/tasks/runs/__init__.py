"""A run in the store: its row, its charges, its result, and what follows its ending."""
