"""Installing the worker as a systemd user unit or a launchd agent. `control` is the way in."""
