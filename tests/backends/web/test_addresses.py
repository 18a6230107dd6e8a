"""No test here connects to anything or asks a name server."""

import pytest

from evomagentic.backends.web.addresses import AddressRules, checked_url
from evomagentic.core.errors import InputError

PUBLIC = "93.184.216.34"
NAMES = {"wiki.corp.example": ["10.0.0.8"], "both.example": [PUBLIC, "192.168.0.1"], "localhost": ["127.0.0.1"]}


def reach(host, allow=(), deny=()):
    def lookup(name):
        return NAMES.get(name, [PUBLIC] if name.endswith("example") else [name])

    try:
        return AddressRules(allow, deny, lookup).addresses(host)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "127.8.8.8", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.7.7", "100.64.0.1"),
        *("[::1]", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "224.0.0.1"),
        *("wiki.corp.example", "both.example"),
    ],
)
def test_private_and_link_local_addresses_are_refused(host):
    assert "private or link-local" in reach(host) and "private or link-local" in reach(host, allow=["*"])


def test_only_what_is_named_may_be_private():
    assert reach("wiki.corp.example", allow=["wiki.corp.example"]) == ["10.0.0.8"]
    assert reach("wiki.corp.example", allow=["10.0.0.0/8"]) == ["10.0.0.8"]
    assert "private" in reach("wiki.corp.example", allow=["corp.example"])


def test_the_lists_cover_subdomains_and_a_denial_wins():
    assert reach("Docs.Shop.Example.", allow=["shop.example"]) == [PUBLIC]
    assert "not on the allow list" in reach("notshop.example", allow=["shop.example", "10.0.0.0/8"])
    assert "deny list" in reach("ads.shop.example", allow=["shop.example"], deny=["*.ads.shop.example"])
    assert "deny list" in reach("shop.example", deny=["93.184.0.0/16"])


def test_other_schemes_and_malformed_entries_are_refused():
    assert checked_url("shop.example:8443/a") == "https://shop.example:8443/a"
    for url in ("file:///etc/hostname", "javascript:alert(1)", "chrome://version", "http://", "http://a:b/"):
        with pytest.raises(InputError, match="Only http and https"):
            checked_url(url)
    with pytest.raises(InputError, match="without ports or paths"):
        AddressRules(["https://shop.example/a"], [])
