"""What programs ask about accelerators before they choose the CPU. There never is one."""

from evenflame.cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> None:
    """Return None."""
