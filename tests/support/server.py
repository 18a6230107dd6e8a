"""A loopback server that speaks the providers' protocols, with prepared replies."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import protocols
from support.roles import Script, ScriptEndedError, roles_of


@dataclass
class Says:
    """A reply with HTTP status 200. Calls are pairs of a name and arguments."""

    text: str = ""
    calls: tuple = ()
    cut_off: bool = False
    cached: int = 0
    delay: float = 0
    signature: str = ""
    """Of the reasoning before its calls, which the provider wants back."""
    refuses: bool = False


@dataclass
class Raw:
    status: int
    body: dict | str | bytes = "fault"
    headers: dict = field(default_factory=dict)


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


HANG_UP = object()


class Loopback:
    """Serves `handle(method, path, headers, body) -> Raw` on a free port, as a context manager."""

    def __enter__(self):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                reply = outer.handle(self.command, self.path, self.headers, body)
                if reply is HANG_UP:
                    return
                data = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
                data = data.encode() if isinstance(data, str) else data
                try:
                    self.send_response(reply.status)
                    for name, value in {"content-type": "application/json", **reply.headers}.items():
                        self.send_header(name, value)
                    self.send_header("content-length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)
                except ConnectionError:
                    pass  # The client was killed, or gave up waiting.

            do_GET = do_POST = do_PATCH = serve

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


def _blocks(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _prefix(request, end):
    earlier = [[b for b in _blocks(message["content"]) if b["type"] != "thinking"] for message in request["messages"]]
    tools = [tool["name"] for tool in request.get("tools", ())]
    return json.dumps([_blocks(request.get("system")), tools, earlier[:end]], sort_keys=True)


class ModelServer(Loopback):
    """Each reply is text, a `Says`, a `Raw`, `HANG_UP`, or a function of the request that gives one.

    `support.roles` says how a reply is picked. A request whose prompt names no role, as the assistant's, is `agent`.
    """

    def __init__(self):
        self.script = Script()
        self.requests = []
        self.headers = []
        self.paths = []
        self._signed = set()
        self._recording = threading.Lock()

    def will(self, *replies, **says):
        self.script.replies += replies
        self.script.says |= says
        return self

    def handle(self, method, path, headers, body):
        request = json.loads(body)
        with self._recording:
            self.requests.append(request)
            self.headers.append(headers)
            self.paths.append(path)
            if path.endswith("/messages") and (block := self._unbound_thinking(request)):
                return error(400, f"{block}: Invalid `signature` in `thinking` block.", type="invalid_request_error")
            try:
                reply = self.script.reply_to(roles_of(json.dumps(request)))
            except ScriptEndedError:
                reply = error(400, "The test has no reply left.")
        return self.answer(path, request, reply(request) if callable(reply) else reply)

    def answer(self, path, request, reply):
        reply = Says(reply) if isinstance(reply, str) else reply
        if not isinstance(reply, Says):
            return reply
        if reply.signature and path.endswith("/messages"):
            self._signed.add((reply.signature, _prefix(request, len(request["messages"]))))
        time.sleep(reply.delay)
        body = protocols.answer(path, request, reply)
        return Raw(200, body) if isinstance(body, dict) else Raw(200, body[1], {"content-type": body[0]})

    def _unbound_thinking(self, request):
        """Claude takes a thinking block back only if the system prompt, tools and messages before it are the same."""
        for place, message in enumerate(request["messages"]):
            for block in _blocks(message["content"]):
                if block["type"] == "thinking" and (block["signature"], _prefix(request, place)) not in self._signed:
                    return f"messages.{place}"
        return None

    def to(self, role):
        """The bodies of a role's requests."""
        return [self.requests[place] for place in self.script.places(role)]

    def asked(self, role):
        return [json.dumps(request, ensure_ascii=False) for request in self.to(role)]

    def sent(self, role, number=0):
        """One of a role's requests, as JSON."""
        return self.texts[role] if isinstance(role, int) else self.asked(role)[number]

    @property
    def texts(self):
        return [json.dumps(request, ensure_ascii=False) for request in self.requests]

    def settings(self, provider="openai", name="any"):
        path = "/v1" if provider in ("openai", "minimax") else ""
        return {"model": f"{provider}:{name}", "base_url": self.url + path}

    @property
    def flags(self):
        return ["--model", "openai:any", "--base-url", f"{self.url}/v1"]
