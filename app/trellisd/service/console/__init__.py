"""The console: its pages, and the calls that only it makes. Those are no part of the API."""
