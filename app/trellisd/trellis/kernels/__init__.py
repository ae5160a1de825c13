"""The compiled core. Nothing here checks bounds, so its callers validate first.

A *row* holds, for each node of a step, the score of the best path that ends there, less the
row's maximum. A *node* is a candidate together with the steps it must still wait before a path may
leave it: `wait * width + candidate`. Without `min_duration` nothing waits, and nodes are
candidates. Rows are all that the forward pass keeps; predecessors are found on the way back.
"""
