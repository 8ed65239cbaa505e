from evenflame.utils.data.dataloader import _DatasetKind

__all__ = ["_DatasetKind"]
