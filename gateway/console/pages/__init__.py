"""One file for each part of the console. A page calls operations through its `PageRequest`, and renders a template."""
