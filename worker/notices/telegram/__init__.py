"""The worker's side of Telegram: delivering notices, and hearing taps and commands."""
