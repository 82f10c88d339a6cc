"""The worker's own process: its duty loop, its report, its lease, suspension and upgrades."""
