"""Mixed precision."""

from evenflame.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from evenflame.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
