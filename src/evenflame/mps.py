"""What programs ask about Apple's GPUs before they choose the CPU. There never is one."""

from evenflame.cuda import device_count, empty_cache, is_available, manual_seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]
