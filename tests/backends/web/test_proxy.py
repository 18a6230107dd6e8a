"""No test here asks a name server: every host but the shop's is unknown."""

from contextlib import closing

import pytest

from evomagentic.backends.web.addresses import AddressRules
from evomagentic.backends.web.browser import Bookmark, Browser
from evomagentic.backends.web.fetching import fetch
from evomagentic.backends.web.proxy import Proxy
from evomagentic.core.errors import InputError
from support.site import Shop, needs_chromium

pytestmark = needs_chromium


class Crowded(dict):
    """Another host is refused just after each one, as when a page's pictures fail."""

    def __setitem__(self, host, reason):
        self.update({host: reason, "other.invalid": "Another reason."})


@pytest.fixture
def asked():
    return set()


@pytest.fixture
def proxy(asked):
    def lookup(host):
        asked.add(host)
        if host != "127.0.0.1":
            raise OSError
        return [host]

    with closing(Proxy(AddressRules(["*", "127.0.0.1"], [], lookup))) as running:
        yield running


@pytest.mark.slow
def test_the_browser_asks_for_no_host_but_the_pages(proxy, asked):
    with Shop() as shop, closing(Browser(proxy, None, Bookmark())) as browser:
        assert "Place order" in browser.open(f"{shop.url}/order")
        assert "Lamp shop" in browser.open(shop.url)
    assert asked == {"127.0.0.1"}


@pytest.mark.slow
def test_a_refusal_gives_the_reason_for_its_own_host(proxy):
    proxy.faults = Crowded()
    with Shop() as shop, closing(Browser(proxy, None, Bookmark())) as browser:
        hosts = {"http://a.invalid": "a", "https://B.invalid:8443/x": "b", f"{shop.url}/astray": "xn--bcher-kva"}
        for url, host in hosts.items():
            for read in (browser.open, lambda url: fetch(url, proxy)):
                with pytest.raises(InputError, match=f"There is no host {host}.invalid"):
                    read(url)
