"""The compiled cycle that EM and Gibbs sampling share. Routines for both take a `draw` flag."""
