"""loopback.py SCRIPT: runs a script, and ends it if it tries to reach any host but 127.0.0.1.

The client finds its own address by connecting a socket to a public one, and sends
metrics to wherever a server tells it to.
"""

import os
import runpy
import sys
import traceback
import uuid
from typing import Any, Callable

HOST = "127.0.0.1"


def refuse(target: object) -> None:
    # Not an exception, because the client catches those and goes on.
    print(f"refused to reach {target}", file=sys.stderr)
    traceback.print_stack()
    sys.stderr.flush()
    os._exit(1)


def check_socket(event: str, args: "tuple[Any, ...]") -> None:
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        if args[1] is not None and args[1][0] != HOST:
            refuse(args[1])
    elif event.startswith(("socket.getaddrinfo", "socket.gethostby", "socket.getnameinfo")):
        if args[0] != HOST:
            refuse(args[0])


def checked(open_channel: Callable[..., object]) -> Callable[..., object]:
    def open_checked(target: str, *args: object, **options: object) -> object:
        if target.rpartition(":")[0] != f"ipv4:{HOST}":
            refuse(target)
        return open_channel(target, *args, **options)

    return open_checked


def main() -> None:
    sys.addaudithook(check_socket)
    uuid.getnode = lambda: 1  # the real one may look up this machine's name

    # gRPC makes its sockets in C, where the hook does not see them.
    import grpc.aio

    for module in (grpc, grpc.aio):
        module.insecure_channel = checked(module.insecure_channel)
        module.secure_channel = checked(module.secure_channel)

    from rocketmq.v5.util import Misc

    Misc.get_local_ip = staticmethod(lambda: HOST)
    sys.dont_write_bytecode = True  # the libraries are loaded, and the rest is in the checkout
    runpy.run_path(sys.argv[1], run_name="__main__")


main()
