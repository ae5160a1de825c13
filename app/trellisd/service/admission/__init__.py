"""The one place that admits or refuses work.

Each algorithm estimates its own cost from the sizes of its input. This adds the cost of the reply,
and holds the sum to the server's limits before any of it is spent.
"""
