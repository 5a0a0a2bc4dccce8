"""Keeps a Python process on loopback, whatever host an SDK decides to dial."""

import ipaddress
import socket
import sys
from collections.abc import Mapping
from typing import Any


def _is_loopback(host: object) -> bool:
    try:
        return ipaddress.ip_address(str(host)).is_loopback
    except ValueError:
        return host == "localhost"


def confine(ports: Mapping[str, int] | None = None) -> None:
    """Leads each host in `ports` to that port of 127.0.0.1. No other name is looked up, and no
    other address is connected to. This lasts as long as the process."""
    resolve = socket.getaddrinfo

    def getaddrinfo(host: Any, port: Any, *more: Any, **named: Any) -> Any:
        if ports and host in ports:
            host, port = "127.0.0.1", ports[host]
        if not _is_loopback(host):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, port, *more, **named)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
        if isinstance(address, tuple) and not _is_loopback(address[0]):
            raise ConnectionRefusedError(f"{address[0]} is not on loopback")

    socket.getaddrinfo = getaddrinfo
    sys.addaudithook(audit)
