"""Streams of steps, with no transport and no I/O."""

from trellisd.streams.session import Pace, Session

__all__ = ["Pace", "Session"]
