"""Several hosts on one machine: network namespaces on a bridge. It needs root, and iproute2.

The bridge is in a namespace too, so the machine's own network is never touched, and the hosts reach only each other.
"""

import contextlib
import functools
import os
import secrets
import shutil
import signal
import subprocess

INTERFACE = "eth0"


def _ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@functools.cache
def can_make_hosts():
    if not (shutil.which("ip") and shutil.which("tc")):
        return False
    try:
        with hosts(1):
            return True
    except subprocess.CalledProcessError:
        return False


class Host:
    def __init__(self, switch, number):
        self.switch, self.port = switch, f"port{number}"
        self.name, self.address = f"{switch}-{number}", f"10.0.0.{number + 1}"

    def plug_in(self, megabits):
        _ip(f"-n {self.switch} link add name {self.port} type veth peer name {INTERFACE} netns {self.name}")
        _ip(f"-n {self.switch} link set dev {self.port} master bridge0 up")
        _ip(f"-n {self.name} address add {self.address}/24 dev {INTERFACE}")
        for interface in ("lo", INTERFACE):
            _ip(f"-n {self.name} link set dev {interface} up")
        for namespace, interface in ((self.name, INTERFACE), (self.switch, self.port)) if megabits else ():
            limit = f"tbf rate {megabits}mbit burst {max(megabits // 8, 4)}kb latency 20ms"  # Bursts last 1 ms.
            _ip(f"netns exec {namespace} tc qdisc add dev {interface} root {limit}")

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *map(str, words)]

    def cut_link(self):
        """Packets vanish, and neither end is told."""
        _ip(f"-n {self.switch} link set dev {self.port} nomaster")

    def power_off(self):
        """Its processes die, and the resets that would announce that never leave the host."""
        self.cut_link()
        self.kill_processes()

    def kill_processes(self):
        for pid in _ip(f"netns pids {self.name}").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def bytes_sent(self):
        return int(_ip(f"netns exec {self.name} cat /sys/class/net/{INTERFACE}/statistics/tx_bytes"))


@contextlib.contextmanager
def hosts(count, megabits=None):
    """Each host's link carries `megabits` a second in each direction, or as much as the machine can."""
    switch = f"evenflame-{secrets.token_hex(4)}"
    made = [Host(switch, number) for number in range(count)]
    with contextlib.ExitStack() as undo:
        for name in (switch, *(host.name for host in made)):
            _ip(f"netns add {name}")
            undo.callback(_ip, f"netns delete {name}")
        _ip(f"-n {switch} link add name bridge0 up type bridge")
        for host in made:
            undo.callback(host.kill_processes)
            host.plug_in(megabits)
        yield made
