"""Filtering, smoothing and drawing paths, for Python and for other kernels to call."""

from trellisd.hmm.backward import sample_backward, smooth_backward
from trellisd.hmm.forward import forward_filter

__all__ = ["forward_filter", "sample_backward", "smooth_backward"]
