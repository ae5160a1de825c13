"""The decoders: scores and a transition in, a path out."""
