"""Models and fleets, kept under names in SQLite or PostgreSQL."""

lazy from trellisd.store.fleets.store import FleetStore
lazy from trellisd.store.models import ModelStore, StoredModel

__all__ = ["FleetStore", "ModelStore", "StoredModel"]
