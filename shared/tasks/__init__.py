"""Tasks: what they are, how they may change, and their runs."""
