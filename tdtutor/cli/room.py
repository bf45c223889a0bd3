"""Run a workshop: a live page for the lead, which learners join from their laptops."""

import errno
import ipaddress
import socket
from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tdtutor.course.manifest import load_course
from tdtutor.errors import UserError

if TYPE_CHECKING:
    from tdtutor.room.server import Site

USUAL_PORT = 8765
_OPEN_TO_THE_NETWORK = """\
This room is open to the network, without TLS. Anyone who can watch its traffic can read the \
learners' names and progress, and any address that crosses it. Open the lead's address on this \
machine only. For TLS, use a tunnel or a proxy: see docs/workshop.md."""
_THIS_MACHINE_ONLY = "Only this machine can reach the room. For other laptops, add --ip 0.0.0.0."


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the room keeps its events")
    parser.add_argument(
        "--ip", default="127.0.0.1", help="to listen on (default: loopback; 0.0.0.0: every network)"
    )
    parser.add_argument(
        "--port", type=int, metavar="N", help=f"default: as last time, or else {USUAL_PORT}"
    )
    parser.add_argument(
        "--course", type=Path, metavar="DIR", help="default: as last time, or the built-in course"
    )
    parser.add_argument("--url", help="where learners reach the room, behind a proxy or a tunnel")


def main(args: Namespace) -> int:
    import asyncio

    from tdtutor.course.sender import checked_address
    from tdtutor.room.server import Site
    from tdtutor.room.store import Store

    if args.port is not None and not 0 <= args.port <= 65_535:
        raise UserError(f"--port is {args.port}, but must be from 0 to 65535.")
    try:
        ip = ipaddress.ip_address("127.0.0.1" if args.ip == "localhost" else args.ip)
    except ValueError:
        raise UserError(
            f"--ip is {args.ip!r}, but must be an IP address of this machine, or 0.0.0.0 for all."
        ) from None
    try:
        url = args.url and checked_address(f"{args.url.rstrip('/')}/join/x").removesuffix("/join/x")
    except UserError:
        raise UserError(f"--url is {args.url!r}. Write it as https://room.example.org.") from None
    course = load_course(args.course) if args.course else None
    with closing(Store(args.folder.expanduser().resolve(), course)) as store:
        sockets = _listen(str(ip), store.settings.port or None if args.port is None else args.port)
        port = store.settings.port = sockets[0].getsockname()[1]
        store.save()
        # Where it listens everywhere, the lead's secret need not leave this machine.
        local = {4: "127.0.0.1", 6: "::1"}[ip.version] if ip.is_unspecified else str(ip)
        outward = _outward_host() if ip.is_unspecified else str(ip)
        site = Site(store, url or _origin(outward, port))
        print(f"Lead: {Site(store, _origin(local, port)).address('lead')}")
        print(f"Join: {site.address('join')}")
        if not (ip.is_loopback and url):
            print(_THIS_MACHINE_ONLY if ip.is_loopback else _OPEN_TO_THE_NETWORK)
        print("Keep the lead's address to yourself. Press Ctrl-C to stop.", flush=True)
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(site, sockets))
    return 0


async def _serve(site: "Site", sockets: list[socket.socket]) -> None:
    import asyncio

    from tdtutor.room.server import make_server

    make_server(site).add_sockets(sockets)
    await asyncio.Event().wait()


def _listen(ip: str, port: int | None) -> list[socket.socket]:
    """A new room takes any free port if the usual one is taken. An old one must keep its own."""
    from tornado.netutil import bind_sockets

    try:
        return bind_sockets(USUAL_PORT if port is None else port, ip, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and port is None:
            return _listen(ip, 0)
        is_foreign = error.errno == errno.EADDRNOTAVAIL
        advice = "Give --ip an address of this machine" if is_foreign else "Pick another --port"
        where = _origin(ip, port or USUAL_PORT)
        raise UserError(f"Cannot listen on {where}: {error.strerror}. {advice}.") from None


def _origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _outward_host() -> str:
    """The address that the system would send from. Connecting a UDP socket sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("192.0.2.1", 9))
        return probe.getsockname()[0]
    return socket.gethostname()
