"""Speed goals, each measured beside its peer in one run."""
