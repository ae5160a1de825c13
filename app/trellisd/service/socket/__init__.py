"""The websocket that carries a stream."""
