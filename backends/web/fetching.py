"""Get a page or a file without a browser, and read it as Markdown."""

import mimetypes
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

import httpx

from evomagentic.backends.files import documents
from evomagentic.backends.files.text import binary_kind
from evomagentic.backends.web.addresses import checked_url
from evomagentic.backends.web.proxy import REFUSED, Proxy
from evomagentic.core.errors import InputError
from evomagentic.core.text import text_of

LARGEST = 100_000_000

_SECONDS, _SECONDS_IN_ALL = 30, 180
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; evomagentic)"}
_LINK = re.compile(r"(?<=\]\()(?![a-z][a-z0-9+.-]*:)[^\s)]+", re.IGNORECASE)


@dataclass(frozen=True)
class Fetched:
    url: str
    """The final URL, after redirects."""
    name: str
    data: bytes
    is_page: bool
    charset: str | None

    def markdown(self) -> str:
        if (suffix := PurePosixPath(self.name).suffix.lower()) in documents.DOCUMENTS and not self.is_page:
            return documents.document_text(self.data, suffix, self.url)
        if (text := text_of(self.data)) is None:
            raise InputError(f"{self.url} is {binary_kind(self.data)}, not a page. Download it, and read the file.")
        with suppress(LookupError, UnicodeError):  # The server's word on the encoding, if it holds.
            text = self.data.decode(self.charset) if self.charset else text
        if not self.is_page:
            return text
        return _LINK.sub(
            lambda link: _absolute(self.url, link[0]), documents.document_text(text.encode(), ".html", self.url)
        )


def _absolute(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        return link


def fetch(url: str, proxy: Proxy) -> Fetched:
    """Download a URL through the proxy. Raises InputError if it is refused, fails or is too large."""
    url, deadline, data = checked_url(url), time.monotonic() + _SECONDS_IN_ALL, bytearray()
    proxy.faults.clear()
    try:
        with (
            httpx.Client(proxy=proxy.url, headers=_HEADERS, timeout=_SECONDS, follow_redirects=True) as client,
            client.stream("GET", url) as response,
        ):
            if response.is_error:
                refused = REFUSED in response.headers and _fault(proxy, response.url)
                raise InputError(refused or f"{url} gave HTTP {response.status_code}.")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > LARGEST or time.monotonic() > deadline:
                    raise InputError(f"{url} is over {LARGEST // 10**6} MB, or takes over {_SECONDS_IN_ALL} seconds.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        refused = isinstance(error, httpx.ProxyError) and _fault(proxy, error.request.url)
        raise InputError(refused or f"{url} could not be read: {error}.") from error
    kind, final = response.headers.get("content-type", "").partition(";")[0].strip(), str(response.url)
    stated = re.search(r'filename="?([^";]+)', response.headers.get("content-disposition", ""))
    name = file_name(stated[1] if stated else unquote(urlsplit(final).path))
    if (usual := mimetypes.guess_extension(kind)) and ("." not in name or usual in documents.DOCUMENTS):
        name = name if name.lower().endswith(usual) else name + usual
    return Fetched(final, name, bytes(data), "html" in kind, response.charset_encoding)


def _fault(proxy: Proxy, url: httpx.URL) -> str | None:
    return proxy.fault(f"//{url.netloc.decode()}")


def file_name(given: str) -> str:
    """Sanitise a file name that a server chose."""
    return re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", given)[-1]).strip("._")[-100:] or "download"
