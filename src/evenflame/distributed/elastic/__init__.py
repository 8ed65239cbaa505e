"""What torchrun does: an agent on each machine starts its ranks, and starts all of them again if one fails."""

__all__: list[str] = []
