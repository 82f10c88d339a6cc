"""Every operation, one file for each family. Importing a family registers it."""

from gateway.operations import (  # noqa: F401
    actions,
    approvals,
    audit,
    catalog,
    journal,
    mandates,
    pool,
    resources,
    resume,
    status,
    tasks,
    telegram,
)
from gateway.operations.registry import Authority, Operation, Prepared, find, offered_to, on_tasks

__all__ = ["Authority", "Operation", "Prepared", "find", "offered_to", "on_tasks"]
