"""What goes over the wire, defined once for the server, the client and the API documents.

Nothing here does I/O or loads Numba.
"""
