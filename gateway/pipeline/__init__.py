"""The one path that every call takes, from its admission to its envelope."""
