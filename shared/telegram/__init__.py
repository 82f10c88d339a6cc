"""The Telegram code that both processes use. The Telegram library is not imported until it is needed."""
