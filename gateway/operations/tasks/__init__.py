"""The operations on tasks, and the fields and views that they are made of. Importing this registers them."""

from gateway.operations.tasks import changes, landing, outcomes, preview, reads, replies, rivals, run_now, runs  # noqa: F401
