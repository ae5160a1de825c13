"""Fleets over HTTP and websockets. A process beside each worker holds them and does their work."""
