"""Which machine a rank is on, and which network MPI should use."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import socket
import struct
from pathlib import Path

_SIOCGIFADDR = 0x8915


def machine_id() -> str:
    """Equal for processes that can share memory. Containers and network namespaces count as machines."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "ipc", "pid")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _addresses() -> dict[str, str]:
    """The IPv4 address of each interface that has one."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[name] = socket.inet_ntoa(reply[20:24])
    return found


def _chosen_interface() -> str | None:
    if not (name := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]):
        return None
    if name not in (addresses := _addresses()):
        raise RuntimeError(f"GLOO_SOCKET_IFNAME is {name!r}, but the interfaces here are {', '.join(addresses)}.")
    return name


def public_address() -> str:
    """Where other machines should reach this one, when nobody has said."""
    name = _chosen_interface()
    return socket.gethostname() if name is None else _addresses()[name]


def choose_transports(address: str | None) -> None:
    """Keep MPI to the interface that has `address`, or with None to shared memory. The user's settings stand.

    Left alone, UCX would listen on every interface, and offer peers addresses that they cannot reach.
    """
    if address is None:
        os.environ.setdefault("UCX_TLS", "self,sm")
    elif not any(Path("/sys/class/infiniband").glob("*")):
        os.environ.setdefault("UCX_TLS", "self,tcp")  # Within a machine, MPICH uses shared memory by itself.
        interfaces = {own: name for name, own in _addresses().items()}
        if interface := _chosen_interface() or interfaces.get(address):
            os.environ.setdefault("UCX_NET_DEVICES", interface)
