"""Each run's way onto the web: its proxy, and its browser on a thread of its own."""

import queue
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.tools import BaseTool

from evomagentic.backends.web.addresses import AddressRules
from evomagentic.backends.web.proxy import Proxy
from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.settings import Settings

if TYPE_CHECKING:
    from evomagentic.backends.web.browser import Bookmark, Browser

T = TypeVar("T")

_PATIENCE = 120
_MOST_OPEN = 32


class Visit:
    """One run's proxy and browser. The browser has its own thread, since Playwright must stay on one."""

    def __init__(self, rules: AddressRules, settings: Settings) -> None:
        self.proxy = Proxy(rules)
        self._settings = settings
        self._work: queue.SimpleQueue[Any] | None = None

    def browse(self, bookmark: "Bookmark", work: Callable[["Browser"], T]) -> T:
        """Run `work` on the browser's thread. A newly started browser first returns to `bookmark`."""
        if self._work is None:
            self._work = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(self._work,), name="evomagentic-browser", daemon=True).start()
        self._work.put((future := Future[T](), bookmark, work))
        try:
            return future.result(_PATIENCE)
        except TimeoutError:
            self.close_browser()
            raise InputError("The page does not respond. Open another.") from None

    def _serve(self, waiting: "queue.SimpleQueue[Any]") -> None:
        from evomagentic.backends.web.browser import Browser

        browser = None
        for future, bookmark, work in iter(waiting.get, None):
            try:
                if browser is None:
                    browser = Browser(self.proxy, self._settings.browser, bookmark)
                    with suppress(InputError):  # Then the work finds another page than it expects, and says so.
                        browser.return_to(bookmark)
                future.set_result(work(browser))
            except Exception as error:  # noqa: BLE001 - raised again by result()
                future.set_exception(error)
        if browser:
            browser.close()

    def close_browser(self) -> None:
        if self._work:
            self._work.put(None)
        self._work = None


class Web:
    def __init__(self, settings: Settings, search: BaseTool | None) -> None:
        if not all(map(find_spec, ("playwright", "markitdown", *([] if search else ["ddgs"])))):
            raise missing_extra("--web", "web")
        self.search = search or _keyless_search()
        self._rules = AddressRules(settings.web_allow, settings.web_deny)
        self._settings = settings
        self._visits: OrderedDict[str, Visit] = OrderedDict()
        self._lock = threading.RLock()

    def visit(self, run_id: str) -> Visit:
        """Return a run's visit. Past the limit the least recently used is closed, and its run reopens its bookmark."""
        with self._lock:
            self._visits[run_id] = visit = self._visits.pop(run_id, None) or Visit(self._rules, self._settings)
            if len(self._visits) > _MOST_OPEN:
                self.leave(next(iter(self._visits)))
            return visit

    def leave(self, run_id: str) -> None:
        with self._lock:
            visit = self._visits.pop(run_id, None)
        if visit:
            visit.close_browser()
            visit.proxy.close()


def _keyless_search() -> BaseTool:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*langchain-community.*", category=DeprecationWarning)
        from langchain_community.tools import DuckDuckGoSearchResults
    return DuckDuckGoSearchResults(num_results=8, results_separator="\n")
