"""Scales a tensor, on the GPU or the CPU."""

import torch  # noqa: F401  It sets up the libraries that the extension uses.

from ._C import describe, scale

__all__ = ["describe", "scale"]
