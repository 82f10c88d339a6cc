"""Delivering the outbox's notices to the owner. Each channel has a folder."""
