"""A loopback proxy that carries all web traffic, so that the address rules also hold for redirects, frames, scripts'
requests and DNS rebinding.

Both `fetch` and the browser use it.
"""

import selectors
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from evomagentic.backends.web.addresses import AddressRules
from evomagentic.core.errors import InputError

REFUSED = "X-Evomagentic-Refused"

_SECONDS, _IDLE_SECONDS = 20, 120
_LONGEST_HEAD = 65_536


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self, rules: AddressRules) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.rules = rules
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults: dict[str, str] = {}
        """Why each host was refused. Clients do not pass on the body of a refused CONNECT."""
        threading.Thread(target=self.serve_forever, args=(0.1,), name="evomagentic-proxy", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def fault(self, url: str) -> str | None:
        """Return why this URL's host was refused, if it was. Refusals of a page's images and scripts do not count."""
        return self.faults.get(urlsplit(url).hostname or "")

    def connect(self, host: str, port: int) -> socket.socket:
        reason = ""
        for address in self.rules.addresses(host):
            try:
                return socket.create_connection((address, port), _SECONDS)
            except OSError as error:
                reason = error.strerror or "it timed out"
        raise InputError(f"{host} does not answer: {reason}.")


class _Connection(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with suppress(OSError, ValueError):  # A client that hangs up, or does not speak HTTP, is owed nothing.
            self.request.settimeout(_SECONDS)
            head, rest = self._head()
            first, *headers = head.decode("latin-1").split("\r\n")
            method, target, version = first.split(" ")
            parts = urlsplit(f"//{target}" if method == "CONNECT" else target)
            try:
                upstream = self.server.connect(parts.hostname or "", parts.port or 80)
            except InputError as error:
                self.server.faults[parts.hostname or ""] = str(error)
                refusal = f"HTTP/1.1 403 Forbidden\r\n{REFUSED}: 1\r\nContent-Type: text/plain\r\nConnection: close"
                self.request.sendall(f"{refusal}\r\n\r\n{error}".encode())
                return
            with upstream:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                else:
                    # One request a connection, since the next might be for another host.
                    kept = [line for line in headers if not line.lower().startswith(("connection:", "proxy-"))]
                    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
                    lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
                    upstream.sendall("\r\n".join(lines).encode("latin-1"))
                upstream.sendall(rest)
                _relay(self.request, upstream)

    def _head(self) -> tuple[bytes, bytes]:
        data = b""
        while b"\r\n\r\n" not in data:
            if len(data) > _LONGEST_HEAD or not (chunk := self.request.recv(8192)):
                raise ValueError
            data += chunk
        head, _, rest = data.partition(b"\r\n\r\n")
        return head, rest


def _relay(one: socket.socket, other: socket.socket) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while ready := selector.select(_IDLE_SECONDS):
            for key, _ in ready:
                source, target = key.data
                if not (chunk := source.recv(65_536)):
                    return
                target.sendall(chunk)
