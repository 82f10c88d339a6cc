"""Every operation, with one file or folder for each family. Importing a family registers its operations."""

from gateway.operations import (  # noqa: F401
    actions,
    approvals,
    audit,
    budget_waits,
    catalog,
    inbox,
    journal,
    mandates,
    pool,
    reach,
    registry,
    resources,
    resume,
    status,
    tasks,
    telegram,
    trust,
)


def _import_spend() -> None:
    import gateway.operations.spend  # noqa: F401


# Most commands need none of the spend operations, and start sooner without them.
registry.add_lazily(_import_spend)
