"""The `solar` command: a thin front end over the pipeline."""
