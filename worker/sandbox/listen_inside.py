"""A program that opens listening sockets inside a new sandbox's network namespace, and hands them to its parent.

Usage: listen_inside.py PORT...

Standard input is bubblewrap's `--info-fd`, which names the sandbox's first process. Standard output is a Unix socket,
over which the listeners are sent. A socket belongs to the namespace in which it was made, whichever process holds it.
So the worker can then accept connections from inside, and nothing of Solar's has to run there.

This is a separate program because only a process with one thread may join a user namespace. A run waits for it, so it
imports only modules that load at once.
"""

import _socket
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
# The sandbox's loopback may not be up yet. This option lets a socket be bound to its address all the same.
_IP_FREEBIND = 15
_BACKLOG = 1024


def main() -> None:
    info = b""
    while b"}" not in info:
        part = os.read(0, 4096)
        if not part:
            sys.exit("the sandbox did not start")
        info += part
    pid = int(info.partition(b'"child-pid":')[2].split()[0].rstrip(b","))
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # Joining the user namespace that owns the network namespace gives the right to join that one.
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0) != 0:
            sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
    listeners = [_listen(int(port)) for port in sys.argv[1:]]
    descriptors = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    _socket.socket(fileno=1).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])


def _listen(port: int) -> _socket.socket:
    listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
    listener.setsockopt(_socket.IPPROTO_IP, _IP_FREEBIND, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(_BACKLOG)
    return listener


if __name__ == "__main__":
    main()
