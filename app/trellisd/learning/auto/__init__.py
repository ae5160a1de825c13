"""`auto`: choosing the emission from the data.

    survey      read the columns, refuse those that are no readings, and set glitches aside
    pilot       without labels, find rough states
    families    given the states, choose each column's family
    layouts     and whether the columns are better modelled together

An ordinary fit of that emission follows. Its states are better than the pilot's, so the choice is
made again from them, until it stays the same.
"""

from trellisd.learning.auto.asking import Automatic, settle_family
from trellisd.learning.auto.rounds import fit_automatically
from trellisd.learning.auto.survey import survey

__all__ = ["Automatic", "fit_automatically", "settle_family", "survey"]
