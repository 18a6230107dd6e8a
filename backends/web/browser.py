"""One run's Chromium, through Playwright. Every method has to be called on the thread that made it."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from playwright.sync_api import Download, ElementHandle, Error, Page, Request, Route, sync_playwright
from pydantic import BaseModel

from evomagentic.backends.files.pages import PAGE_CHARACTERS, split_lines
from evomagentic.backends.web.addresses import checked_url
from evomagentic.backends.web.fetching import LARGEST, file_name
from evomagentic.backends.web.proxy import REFUSED, Proxy
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError, OutageError
from evomagentic.core.templates import render

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_ARGUMENTS = [
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--dns-prefetch-disable",
    # Only pages get the proxy. Chromium's own requests to its makers, for updates and about forms, go nowhere.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--autofill-server-url=none://none/",
]
_LOAD_MS, _ACTION_MS, _QUIET_MS, _SETTLE_SECONDS = 30_000, 5_000, 250, 8
_READING = ("GET", "HEAD", "OPTIONS")


class BrowserAction(BaseModel, frozen=True):
    kind: Literal["click", "type", "select", "scroll"]
    element: int = 0
    name: str = ""
    """The element's name, checked when the action is replayed so that no other element is hit."""
    value: str = ""


class Bookmark(BaseModel, frozen=True):
    """Enough to get a page back in another browser: the cookies, the address, and what was done there."""

    storage: Any = None
    url: str = "about:blank"
    reloadable: bool = True
    """False where loading the address would submit a form again."""
    actions: tuple[BrowserAction, ...] = ()
    names: list[str] = []

    def name_of(self, element: int) -> str:
        if not 1 <= element <= len(self.names):
            raise InputError(f"The page has no element {element}. Use a number from the last view of it.")
        return self.names[element - 1]


class Browser:
    def __init__(self, proxy: Proxy, program: Path | None, bookmark: Bookmark) -> None:
        self._downloads: list[tuple[str, bytes]] = []
        self.held: list[str] = []
        """The requests that the last action tried to send, which were blocked for lack of approval."""
        self._proxy = proxy
        self._playwright = sync_playwright().start()
        try:
            self._chromium = self._playwright.chromium.launch(
                executable_path=program or next(filter(None, map(shutil.which, _PROGRAMS)), None),
                args=_ARGUMENTS,
            )
        except Error as error:
            self._playwright.stop()
            raise OutageError(
                f"Chromium could not start ({_first_line(error)}). Install it, run `playwright install chromium`, "
                "or name its program in EVOMAGENTIC_BROWSER."
            ) from error
        self._context = self._chromium.new_context(
            proxy={"server": proxy.url, "bypass": "<-loopback>"},
            storage_state=bookmark.storage,
            service_workers="block",
        )
        self._context.set_default_timeout(_ACTION_MS)
        self._context.set_default_navigation_timeout(_LOAD_MS)
        self._context.route("**/*", self._guard)
        self._context.on("page", self._adopt)
        self._context.on("request", self._started)
        self._context.on("requestfinished", self._ended)
        self._context.on("requestfailed", self._ended)
        self._waiting: set[Request] = set()
        self._going_to = ""
        self._arrived: list[Download] = []
        self._pages: list[Page] = []
        self._may_send, self._reloadable, self._screen = True, True, 0
        self._url, self._actions, self._names = "about:blank", list[BrowserAction](), list[str]()
        self._context.new_page()

    def close(self) -> None:
        with suppress(Error):
            self._chromium.close()
        self._playwright.stop()

    @property
    def _page(self) -> Page:
        """The tab that was opened last."""
        self._pages = [page for page in self._pages if not page.is_closed()]
        return self._pages[-1] if self._pages else self._context.new_page()

    def _adopt(self, page: Page) -> None:
        self._pages.append(page)
        page.on("download", lambda download: self._arrived.append(download))
        # What follows a confirmation is held like anything else that a page sends.
        page.on("dialog", lambda dialog: dialog.accept())

    def _started(self, request: Request) -> None:
        self._waiting.add(request)
        if request.is_navigation_request():
            self._going_to = request.url

    def _ended(self, request: Request) -> None:
        self._waiting.discard(request)

    def _guard(self, route: Route) -> None:
        """Block requests other than reads once the team has acted on a page. A page that is loading may send any."""
        request = route.request
        if request.method == "GET" and request.is_navigation_request():
            with suppress(Error):  # The request that opens a tab has no frame yet.
                self._may_send |= request.frame.parent_frame is None
        if request.method in _READING or self._may_send:
            return route.continue_()
        if request.resource_type in ("document", "xhr", "fetch"):
            parts = urlsplit(request.url)
            self.held.append(f"{request.method} to {parts.scheme}://{parts.netloc}{parts.path}")
        return route.abort("aborted")

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        self._proxy.faults.clear()
        try:
            yield
        except Error as error:
            refused = "TUNNEL" in error.message and self._proxy.fault(self._going_to)
            raise InputError(refused or f"The browser could not: {_first_line(error)}") from error

    def open(self, url: str) -> str:
        self._load(lambda: self._page.goto(checked_url(url), wait_until="domcontentloaded"))
        return self.view()

    def back(self) -> str:
        def go() -> Any:
            before = self._page.url
            response = self._page.go_back(wait_until="domcontentloaded")
            if self._page.url in (before, "about:blank") and len(self._pages) > 1:
                self._page.close()
            return response

        self._load(go)
        return self.view()

    def _load(self, go: Callable[[], Any]) -> None:
        self._may_send, self._reloadable, self._actions, self._screen = True, True, [], 0
        with self._as_input_error():
            try:
                response = go()
            except Error as error:
                if "Download is starting" not in error.message:
                    raise
                response = None
            self._settle()
            self._url = self._page.url
        if response and REFUSED.lower() in response.headers and (refused := self._proxy.fault(response.url)):
            raise InputError(refused)

    def take_downloads(self) -> list[tuple[str, bytes]]:
        taken, self._downloads = self._downloads, []
        return taken

    def _element(self, action: BrowserAction) -> ElementHandle:
        if self._page.url == "about:blank":
            raise InputError("The page was lost when the browser was closed, and nothing was sent. Open it again.")
        found = self._page.evaluate_handle(
            "n => window.evomagenticElements?.[n - 1]?.node", action.element
        ).as_element()
        if found is None or self._names[action.element - 1 : action.element] != [action.name]:
            raise InputError("The page has changed. Scroll to see it again.")
        return found

    def submission(self, action: BrowserAction) -> str | None:
        """Describe the form that a click would submit, or return None if it submits none."""
        with self._as_input_error():
            found = self._element(action).evaluate(render("backends/web/submission.js"))
        return None if found is None else str(found)

    def act(self, action: BrowserAction, approved: bool = False) -> str:
        self.held, self._may_send = [], approved or (self._may_send and action.kind == "scroll")
        marker = "window.evomagenticSeen"
        with self._as_input_error():
            self._page.evaluate(f"{marker} = true")
            try:
                self._do(action)
                self._settle()
            finally:
                self._may_send &= not approved
            if self._page.url != self._url or not self._page.evaluate(marker):
                self._url, self._actions, self._screen = self._page.url, [], 0
                self._reloadable = not (approved and urlsplit(self._url).query)
            elif not approved and not self.held:
                self._actions.append(action)
        return self.view()

    def _do(self, action: BrowserAction) -> None:
        if action.kind == "scroll":
            self._screen = max(self._screen + (step := -1 if action.value == "up" else 1), 0)
            last = self._screen >= len(self._screens())
            self._page.evaluate(
                f"scrollBy(0, {'document.documentElement.scrollHeight' if last else f'{step} * innerHeight'})"
            )
        elif action.kind == "type":
            self._element(action).fill(action.value)
        elif action.kind == "select":
            self._element(action).select_option(action.value)
        else:
            self._element(action).click()

    def _settle(self) -> None:
        """Wait until the page has made no request for a moment, then collect its downloads."""
        deadline, quiet = time.monotonic() + _SETTLE_SECONDS, 0
        while quiet < 2 and time.monotonic() < deadline:
            self._page.wait_for_timeout(_QUIET_MS / 2)
            quiet = 0 if self._waiting else quiet + 1
        self._waiting.clear()
        arrived, self._arrived = self._arrived, []
        for download in arrived:
            if (path := Path(download.path())).stat().st_size > LARGEST:
                raise InputError(f"The download is over the limit of {LARGEST // 10**6} MB.")
            self._downloads.append((file_name(download.suggested_filename), path.read_bytes()))

    def _screens(self) -> list[str]:
        outline = self._page.evaluate(render("backends/web/outline.js"))
        self._names, screens = list(map(str, outline["names"])), [""]
        for line in split_lines("\n".join(map(str, outline["lines"]))):
            screens += [""] if screens[-1] and len(screens[-1]) + len(line) > PAGE_CHARACTERS else []
            screens[-1] += line
        return screens

    def view(self) -> str:
        with self._as_input_error():
            screens, page = self._screens(), self._page
            self._screen = min(self._screen, len(screens) - 1)
            part = f"\n[Part {self._screen + 1} of {len(screens)}. Scroll for the others.]" if screens[1:] else ""
            return f"{one_line(page.title(), 200)} ({page.url})\n{screens[self._screen].rstrip()}{part}"

    def screenshot(self) -> bytes:
        with self._as_input_error():
            return self._page.screenshot(type="jpeg", quality=80)

    def bookmark(self) -> Bookmark:
        with self._as_input_error():
            storage = self._context.storage_state()
        return Bookmark(
            storage=storage, url=self._url, reloadable=self._reloadable, actions=tuple(self._actions), names=self._names
        )

    def return_to(self, bookmark: Bookmark) -> None:
        if bookmark.reloadable and bookmark.url.startswith("http"):
            self.open(bookmark.url)
            for action in bookmark.actions:
                self.act(action)
            self._downloads.clear()


def _first_line(error: Error) -> str:
    return one_line(error.message.partition("\n")[0], 300)
