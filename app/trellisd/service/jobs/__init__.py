"""The processes that run large calls."""
