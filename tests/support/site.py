"""A small shop on loopback, with scripts, paging, forms, a download and redirects."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

LAMPS = [("Alder", 84, True), ("Birch", 39, False), ("Cedar", 61, True), ("Damson", 47, True), ("Elm", 52, True)]

_CATALOGUE = """<h1>Lamps</h1><table id="lamps"></table><script>
fetch("/stock?page=PAGE").then(reply => reply.text()).then(rows => lamps.innerHTML = rows)</script>"""
_ORDER = """<h1>Order</h1><form method="post" action="/order"><label>Name <input name="name"></label>
<label>Lamp <select name="lamp">OPTIONS</select></label><label>Quantity <input name="quantity" value="1"></label>
<input type="hidden" name="token" value="t-1"><button>Place order</button></form>"""
_PAGES = {
    "/": '<h1>Lamp shop</h1><a href="/lamps?page=1">Lamps</a> <a href="/order">Order</a> '
    '<a href="/prices.csv">Prices</a>'
    '<form action="/find"><input name="q" placeholder="Search"><button>Find</button></form><p hidden>Unseen</p>',
    "/order": _ORDER.replace("OPTIONS", "".join(f"<option>{name}</option>" for name, _, _ in LAMPS)),
    "/account": """<button onclick="this.disabled = true; fetch('/close', {method: 'DELETE'})
        .then(() => document.body.append('Closed'))">Close account</button>""",
    "/terms": "".join(f"<p>Clause {n}: {'the customer agrees, ' * 10}</p>" for n in range(1, 61)),
}


class Shop(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.sent = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *given):
        pass

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.server.seen.append(self.headers["Host"].partition(":")[0] + self.path)
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        page = int(query.get("page", 1))
        if path == "/lamps":
            onward = f'<a href="/lamps?page={page + 1}">Next page</a>' * (page == 1)
            self.reply(_CATALOGUE.replace("PAGE", str(page)) + onward + ' <a href="/order">Order</a>')
        elif path == "/stock":
            lamps = LAMPS[3 * page - 3 : 3 * page]
            self.reply("".join(f"<tr><td>{n}<td>${p}<td>{'In stock' if s else 'Sold out'}" for n, p, s in lamps))
        elif path == "/prices.csv":
            self.reply(
                "lamp,price\nAlder,84\n", Content_Type="text/csv", Content_Disposition='attachment; filename="../p.csv"'
            )
        elif path == "/away":
            self.reply("", 302, Location=f"http://localhost:{self.server.server_port}/terms")
        elif path == "/astray":
            self.reply("", 302, Location="https://xn--bcher-kva.invalid/")
        elif path == "/find":
            self.reply(f"Nothing for {query['q']}")
        else:
            self.reply(_PAGES.get(path, "No such page"), 200 if path in _PAGES else 404, Set_Cookie="visitor=1")

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.sent.append(form | {"cookie": self.headers["Cookie"]})
        self.reply(f"<h1>Thank you</h1>Your order number is L-{4410 + len(self.server.sent)}.")

    def do_DELETE(self):
        self.server.sent.append("closed")
        self.reply("")


def find_lamps(query: str) -> str:
    """Search."""
    return f"Results for {query}"
