"""Another path to `distributed.device_mesh`."""

from evenflame.distributed.device_mesh import DeviceMesh, init_device_mesh

__all__ = ["DeviceMesh", "init_device_mesh"]
