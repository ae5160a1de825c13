"""Fleets in the database, as a snapshot and a log of what has happened since.

Every replica holds each fleet in memory. To change one, it locks the fleet's row, replays what
others have logged, applies its own entry, and commits that together with its events. So the
database's lock is all the coordination that there is, and ids rise in the order of commits.
"""
