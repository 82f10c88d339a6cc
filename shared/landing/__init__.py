"""Bringing a task's work from its branch into the user's own, or into a pull request. `land.py` is the way in."""
