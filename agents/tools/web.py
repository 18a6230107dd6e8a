"""The researcher's tools for the web. Whatever would send something to a site waits for the person's approval."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeVar

from langchain_core.tools import BaseTool

from evomagentic.agents.tools.vision import can_see, look
from evomagentic.agents.tools.workspace import built_in
from evomagentic.backends.files import pages
from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import BOOKMARK, SOURCES
from evomagentic.backends.web.visits import Web
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.runtime.questions import refusal
from evomagentic.runtime.run import Run
from evomagentic.runtime.side_effects import NotDoneError, at_most_once

if TYPE_CHECKING:
    from evomagentic.backends.web.browser import Bookmark, Browser, BrowserAction

T = TypeVar("T")

DOWNLOADS = "downloads"
_WHOLE = 10**6


def web_tools(run: Run) -> list[BaseTool]:
    if run.services.web is None:
        return []
    web = _WebTools(run, run.services.web)
    tools = [
        built_in("web_search", web.search, "Search the web."),
        built_in("read_page", web.read, "Read a page or a document at an address, from a line on. No script is run."),
        built_in("download", web.download, "Save the file at an address in the workspace."),
        built_in(
            "browser_open", web.open, "Open a page in a browser, for scripts and forms. Its elements get numbers."
        ),
        built_in("browser_click", web.click, "Click an element. The user is asked before anything is submitted."),
        built_in("browser_type", web.type, "Replace the text in a field."),
        built_in("browser_select", web.select, "Choose an option from a list."),
        built_in("browser_scroll", web.scroll, "See the next or the last part of the page."),
        built_in("browser_back", web.back, "Go back to the page before."),
    ]
    screenshot = built_in("browser_screenshot", web.screenshot, "Ask a question about how the page looks.")
    return [*tools, screenshot] if can_see(run) else tools


class _WebTools:
    def __init__(self, run: Run, web: Web) -> None:
        self._run = run
        self._web = web

    def search(self, query: str) -> str:
        self._run.note_outside()
        try:
            return str(self._web.search.invoke(query))
        except Exception as error:
            self._run.note_outside(broken=True)
            raise InputError(f"The search failed: {type(error).__name__}: {one_line(str(error), 200)}") from error

    def read(self, url: str, start: int = 1) -> str:
        from evomagentic.backends.web.fetching import fetch

        self._run.note_outside()
        fetched = fetch(url, self._web.visit(self._run.state["run_id"]).proxy)
        text = pages.page(fetched.markdown().strip() or "(No text. Try the browser.)", max(start, 1), _WHOLE)
        self._cite(fetched.url)
        return f"From {fetched.url}:\n{text}"

    def download(self, url: str) -> str:
        from evomagentic.backends.web.fetching import fetch

        self._run.note_outside()
        fetched = fetch(url, self._web.visit(self._run.state["run_id"]).proxy)
        self._cite(fetched.url)
        return self._save(fetched.name, fetched.data)

    def _save(self, name: str, data: bytes) -> str:
        return f"Saved as {self._run.workspace_files.preview(self._run.workspace_files.receive(DOWNLOADS, name, data))}"

    def _cite(self, url: str) -> None:
        known = (self._run.journal.get(SOURCES) or {"urls": []})["urls"]
        if url.startswith("http") and url not in known:
            self._run.journal.put(SOURCES, {"urls": [*known, url]})

    def open(self, url: str) -> str:
        return self._show_page(lambda browser: browser.open(url))

    def back(self) -> str:
        return self._show_page(lambda browser: browser.back())

    def scroll(self, direction: Literal["down", "up"] = "down") -> str:
        return self._act("scroll", 0, direction)

    def click(self, element: int) -> str:
        return self._act("click", element, "")

    def type(self, element: int, text: str) -> str:
        return self._act("type", element, text)

    def select(self, element: int, option: str) -> str:
        return self._act("select", element, option)

    def screenshot(self, question: str) -> str:
        return look(self._run, ("image/jpeg", self._browse(lambda browser: browser.screenshot())), question)

    @property
    def _bookmark(self) -> "Bookmark":
        from evomagentic.backends.web.browser import Bookmark

        return Bookmark(**self._run.journal.get(BOOKMARK) or {})

    def _browse(self, work: Callable[["Browser"], T]) -> T:
        self._run.note_outside()
        return self._web.visit(self._run.state["run_id"]).browse(self._bookmark, work)

    def _show_page(self, work: Callable[["Browser"], str]) -> str:
        """Do some work and return the page's view. A bookmark is journalled, so that another process can resume."""
        view = self._browse(work)
        bookmark, downloads = self._browse(lambda browser: (browser.bookmark(), browser.take_downloads()))
        self._run.journal.put(BOOKMARK, bookmark.model_dump())
        self._cite(bookmark.url)
        return "\n".join([*(self._save(name, data) for name, data in downloads), view])

    def _act(self, kind: Literal["click", "type", "select", "scroll"], element: int, value: str) -> str:
        from evomagentic.backends.web.browser import BrowserAction

        before = self._bookmark
        name = "the page" if kind == "scroll" else before.name_of(element)
        action = BrowserAction(kind=kind, element=element, name=name, value=value)
        deed = f"{kind} {value!r} in {name}" if value else f"{kind} {name}"
        if form := self._browse(lambda browser: browser.submission(action)) if kind == "click" else None:
            return self._submit(action, f"The team wants to {deed} on {before.url}, which submits a form {form}.")
        view, held = self._browse(lambda browser: (browser.act(action), browser.held))
        if not held:
            return self._show_page(lambda browser: view)
        # The page has seen its request fail, so the action is made afresh in a new browser.
        self._web.visit(self._run.state["run_id"]).close_browser()
        sent = " and a ".join(sorted(set(held)))
        typed = "".join(
            f" It has entered {one.value!r} in {one.name}." for one in before.actions if one.element and one.value
        )
        return self._submit(action, f"The team wants to {deed} on {before.url}, which sends a {sent}.{typed}")

    def _submit(self, action: "BrowserAction", what: str) -> str:
        """Ask for approval of an action that sends something, and then make it at most once."""
        entered = {one.element: one.value for one in self._bookmark.actions if one.element and one.value}
        alike, journal = f"effect/{digest([what, action.element, entered])}/", self._run.journal
        key, again = alike + self._run.place, " It has done just that once already." * journal.has(alike)
        if not journal.get(key) and (refused := refusal(self._run, what + again)):
            return refused

        def send() -> str:
            try:
                self._browse(lambda browser: browser.submission(action) if action.element else None)
            except InputError as error:
                raise NotDoneError(str(error)) from error
            return self._show_page(lambda browser: browser.act(action, approved=True))

        try:
            return at_most_once(self._run, key, f"This: {what} It", send)
        except NotDoneError as error:
            raise InputError(str(error)) from error
