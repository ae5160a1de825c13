"""Starting, supervising and stopping the server processes."""
