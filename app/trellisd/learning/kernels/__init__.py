"""The compiled passes over the data.

EM and Gibbs sampling are one cycle: score the readings, weigh or draw the states, gather
statistics, then maximise or draw the parameters. Routines that serve both take a `draw` flag.
"""
