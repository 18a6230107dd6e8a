"""A loopback server that speaks OpenAI's, Anthropic's and Ollama's protocols, with prepared replies."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    """A reply with HTTP status 200. Calls are pairs of a name and arguments."""

    text: str = ""
    calls: tuple = ()
    cut_off: bool = False
    cached: int = 0
    delay: float = 0


@dataclass
class Raw:
    status: int
    body: dict | str = "fault"
    headers: dict = field(default_factory=dict)


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


HANG_UP = object()


def _openai(request, says):
    calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for n, (name, a) in enumerate(says.calls)
    ]
    message = {"role": "assistant", "content": says.text, **({"tool_calls": calls} if calls else {})}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {
        "id": "reply",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "length" if says.cut_off else "stop"}],
        "usage": {**usage, "prompt_tokens_details": {"cached_tokens": says.cached}},
    }


def _anthropic(request, says):
    calls = [{"type": "tool_use", "id": f"c{n}", "name": name, "input": a} for n, (name, a) in enumerate(says.calls)]
    return {
        "id": "reply",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": ([{"type": "text", "text": says.text}] if says.text else []) + calls,
        "stop_reason": "max_tokens" if says.cut_off else "end_turn",
        "usage": {"input_tokens": 100 - says.cached, "cache_read_input_tokens": says.cached, "output_tokens": 10},
    }


def _ollama(request, says):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in says.calls]
    return {
        "model": request["model"],
        "message": {"role": "assistant", "content": says.text, "tool_calls": calls},
        "done": True,
        "done_reason": "length" if says.cut_off else "stop",
        "prompt_eval_count": 100,
        "eval_count": 10,
    }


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
                data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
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


class ModelServer(Loopback):
    """Each reply is text, a `Says`, a `Raw`, `HANG_UP`, or a function of the request that gives one."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self.headers = []

    def will(self, *replies):
        self.replies += replies
        return self

    def handle(self, method, path, headers, body):
        request = json.loads(body)
        self.requests.append(request)
        self.headers.append(headers)
        reply = self.replies.pop(0) if self.replies else error(400, "The test has no reply left.")
        reply = reply(request) if callable(reply) else reply
        return self.answer(path, request, reply)

    def answer(self, path, request, reply):
        reply = Says(reply) if isinstance(reply, str) else reply
        if not isinstance(reply, Says):
            return reply
        time.sleep(reply.delay)
        dialect = {"messages": _anthropic, "chat": _ollama, "completions": _openai}[path.split("?")[0].split("/")[-1]]
        return Raw(200, dialect(request, reply))

    def sent(self, number):
        return json.dumps(self.requests[number], ensure_ascii=False)

    def settings(self, provider="openai", name="any"):
        path = "/v1" if provider in ("openai", "minimax") else ""
        return {"model": f"{provider}:{name}", "base_url": self.url + path}

    @property
    def flags(self):
        return ["--model", "openai:any", "--base-url", f"{self.url}/v1"]
