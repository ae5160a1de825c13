"""The compiled Viterbi algorithm. Nothing here checks bounds, so its callers validate first.

Read `forward` first, then `search` for the full path or `commit` for fixed lag. The words:

    candidate     a state as one step offers it; with fixed states, every step offers them all
    node          a candidate and the steps it must still wait before a path may leave it, numbered
                  `wait * width + candidate`; without `min_duration`, nodes are candidates
    row           Viterbi's delta for one step: for each node, the score of the best path that ends
                  there, less the row's maximum
    offer         a node's score in the row before, less the weighted cost of a move from it
    entry         the best offer to a node
    backpointer   the node that made that offer
    restart       entering a step that no path reaches, at no cost, from the best node before it
    anew          likewise after a gap over `max_gap`, but the step pays `initial`
    slot          where a candidate's id and value are kept: by state, or one after another
"""
