"""The queue: which task may start, when, on which machine, and beside which others."""
