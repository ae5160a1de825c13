"""What goes over the wire, and what it means. Nothing here does I/O."""
