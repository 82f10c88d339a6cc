"""The program that systemd or launchd starts. Installed units name its module, so this folder must not move."""
