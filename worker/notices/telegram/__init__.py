"""The worker's side of Telegram: delivering notices, and receiving button presses and commands."""
