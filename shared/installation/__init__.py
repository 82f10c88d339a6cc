"""One installation of Solar: its home folder, its settings, its secrets and the providers that it knows."""
