"""The database that gateways and the worker share."""

from shared.store.store import Store, open_store
from shared.store.tx import Filter, Record, Table, Tx, escape_like

__all__ = ["Filter", "Record", "Store", "Table", "Tx", "escape_like", "open_store"]
