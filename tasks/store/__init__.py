"""The sales store: numbered commits of the cells that changed, read as of any date."""

from deepglo.tasks.store.history import StoredHistory
from deepglo.tasks.store.sales_store import SalesStore

__all__ = ["SalesStore", "StoredHistory"]
