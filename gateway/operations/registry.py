"""The operations by name. The pipeline, MCP, the command line and the reference docs all look them up here."""

from collections.abc import Callable

from gateway.calls.call import Role
from gateway.operations.kinds import AnyOperation

_OPERATIONS: dict[str, AnyOperation] = {}
_LAZY_FAMILIES: list[Callable[[], None]] = []


def add(operation: AnyOperation) -> None:
    assert operation.name not in _OPERATIONS, f"{operation.name} is declared twice"
    _OPERATIONS[operation.name] = operation


def add_lazily(import_family: Callable[[], None]) -> None:
    """Put off importing a family of operations until a lookup might need it."""
    _LAZY_FAMILIES.append(import_family)


def find(name: str, role: Role) -> AnyOperation | None:
    """Return the operation of this name, if it is offered to this role."""
    if name not in _OPERATIONS:
        _import_lazy_families()
    operation = _OPERATIONS.get(name)
    if operation is None or role not in operation.roles:
        return None
    return operation


def every() -> list[AnyOperation]:
    """Return all the operations, in order of name."""
    _import_lazy_families()
    return [_OPERATIONS[name] for name in sorted(_OPERATIONS)]


def offered_to(role: Role) -> list[AnyOperation]:
    return [operation for operation in every() if role in operation.roles]


def on_tasks() -> list[AnyOperation]:
    """Return the `task.` operations, without importing any lazy family."""
    return [_OPERATIONS[name] for name in sorted(_OPERATIONS) if name.startswith("task.")]


def _import_lazy_families() -> None:
    for import_family in _LAZY_FAMILIES:
        import_family()
