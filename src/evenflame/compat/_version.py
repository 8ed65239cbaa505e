"""The PyTorch release whose API is followed, in the form that libraries test."""

from __future__ import annotations

# Stored pickles name the class by this module.
from evenflame._core.version_string import TorchVersion

FOLLOWED = TorchVersion("2.13.0+evenflame")
MATCHING_TORCHVISION = "0.28.*"
