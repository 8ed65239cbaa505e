from evenflame.cuda.amp import GradScaler

__all__ = ["GradScaler"]
