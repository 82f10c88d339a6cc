"""Everything that answers a caller."""
