"""Delivering the outbox's notices to the owner: to a command, the desktop, Apprise's addresses and Telegram."""
