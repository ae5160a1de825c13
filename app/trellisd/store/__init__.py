"""Models kept under names, in SQLite or PostgreSQL."""

from trellisd.store.models import ModelStore, StoredModel

__all__ = ["ModelStore", "StoredModel"]
