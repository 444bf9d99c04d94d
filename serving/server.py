"""Listens inside the caller's event loop, keeps clients that stall from using it up, and drains."""

import asyncio
import errno
import logging
import resource
import socket
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from ipaddress import ip_address
from time import perf_counter

from dseta.model_core.errors import InputError
from dseta.serving.connection import Connection, Connections
from dseta.serving.http import App, Gateway
from dseta.serving.settings import HttpSettings

log = logging.getLogger(__name__)

MAX_CONNECTIONS, BACKLOG = 10_000, 4096
SPARE_FILES = 256  # for all that is not a connection
SWEEP_EVERY_S = 0.5
DRAIN_TIMEOUT_S = 10


def bind(settings: HttpSettings, takes_events: bool, count: int = 1) -> list[socket.socket]:
    """Sockets on one port, among which the kernel deals out connections."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if takes_events and not settings.token and not ip_address(address[0]).is_loopback:
            raise InputError(f"to take events on {settings.host}, set a token in DSETA_HTTP__TOKEN")
        with socket.socket(family) as probe:  # without SO_REUSEPORT, which would share another server's port
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
        sockets = [socket.socket(family) for _ in range(count)]
        for each in sockets:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, count > 1)
            each.bind(address)
            each.listen(BACKLOG)  # at once, or a second server could bind the port while this one starts
    except OSError as error:
        hint = "; give another with --port" if error.errno == errno.EADDRINUSE else ""
        raise InputError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}{hint}") from None
    log.info("listening on %s port %d", address[0], settings.port)
    return sockets


async def serve(app: App, settings: HttpSettings, bound: socket.socket | None = None) -> None:
    """Serves until it is cancelled, and then finishes the requests in progress."""
    bound = bound or bind(settings, takes_events=bool(app.event_paths))[0]
    connections = Connections(Gateway(app, settings), _most_connections())
    server = await asyncio.get_running_loop().create_server(
        partial(Connection, connections), sock=bound, backlog=BACKLOG
    )
    try:
        while True:
            connections.date = formatdate(usegmt=True).encode()
            connections.time_out()
            await asyncio.sleep(SWEEP_EVERY_S)
    finally:
        server.close()
        connections.draining, deadline = True, perf_counter() + DRAIN_TIMEOUT_S
        while any(connection.busy for connection in connections.open) and perf_counter() < deadline:
            await asyncio.sleep(0.01)
        for connection in list(connections.open):
            connection.drop()
        await asyncio.sleep(0)  # they close in the next turn of the loop


def _most_connections() -> int:
    """Raises the limit of open files, which is often as low as 1,024, as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
        return max(soft - SPARE_FILES, soft // 2)
    return MAX_CONNECTIONS
