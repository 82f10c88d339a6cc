"""Checks of an installation. Each says what it found and, where that is not right, how to fix it."""
