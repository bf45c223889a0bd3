"""Keep a kernel's ports from other processes until the kernel binds them.

Jupyter picks them a second earlier. If another server picks one too, as when a room opens a
lesson together, the kernel dies or hangs, and each automatic restart tries the same port.
"""

import os
import socket

from jupyter_client.connect import LocalPortCache


def reserved_port(ip: str = "127.0.0.1") -> int:
    """A port in TIME_WAIT: for a minute the OS offers it to nobody, yet a server can bind it."""
    with socket.create_server((ip, 0)) as server:
        address = server.getsockname()
        # On Windows a server may be refused a port in TIME_WAIT.
        if os.name == "posix":
            with socket.create_connection(address):
                server.accept()[0].close()  # the end that closes first is the one that waits
        return address[1]


class _ReservingCache(LocalPortCache):
    def find_available_port(self, ip: str) -> int:
        while (port := reserved_port(ip)) in self.currently_used_ports:
            pass
        self.currently_used_ports.add(port)
        return port


def reserve_kernel_ports() -> None:
    """For every kernel that this process starts from now on."""
    if not isinstance(LocalPortCache.instance(), _ReservingCache):
        LocalPortCache.clear_instance()
        _ReservingCache.instance()
