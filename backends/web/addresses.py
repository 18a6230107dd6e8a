"""Which hosts the team may reach."""

import ipaddress
import re
import socket
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from evomagentic.core.errors import InputError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_CARRY_IPV4 = (ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("::/96"))


def resolve(host: str) -> list[str]:
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


class AddressRules:
    """The allow and deny lists. An entry is a host with its subdomains, an address, a network or `*`. Deny wins."""

    def __init__(self, allow: Sequence[str], deny: Sequence[str], lookup: Callable[[str], list[str]] = resolve) -> None:
        self._allow = [_entry(text) for text in allow]
        self._deny = [_entry(text) for text in deny]
        self._lookup = lookup

    def addresses(self, host: str) -> list[str]:
        """Resolve a host and return its addresses, or raise InputError if it is not allowed.

        Connect to exactly these, since a second DNS look-up could give others.
        """
        host = _name(host)
        listed = not self._allow or _covers(self._allow, host)
        networks = [entry for entry in self._allow if not isinstance(entry, str)]
        if _covers(self._deny, host):
            raise InputError(f"{host} is on the deny list.")
        if not listed and not networks:
            raise InputError(f"{host} is not on the allow list.")
        try:
            found = self._lookup(host)
        except (OSError, UnicodeError) as error:
            raise InputError(f"There is no host {host}, or it cannot be looked up.") from error
        for address in map(_address, found):
            if any(address in entry for entry in self._deny if not isinstance(entry, str)):
                raise InputError(f"{host} is on the deny list.")
            if any(address in network for network in networks):
                continue
            if not listed:
                raise InputError(f"{host} is not on the allow list.")
            if not _is_public(address) and host not in self._allow:
                raise InputError(
                    f"{host} is a private or link-local address. The operator can allow it with --web-allow."
                )
        return found


def checked_url(url: str) -> str:
    """Return the URL, with https if it has no scheme. Raises InputError unless it is http or https."""
    url = url.strip()
    url = url if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d)", url) else f"https://{url}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("Only http and https addresses can be opened.")
    return url


def _name(host: str) -> str:
    host = host.strip().strip("[]").rstrip(".").lower()
    try:
        return host.encode("idna").decode()
    except UnicodeError:
        raise InputError(f"{host!r} is not a host's name.") from None


def _entry(text: str) -> str | Network:
    try:
        return ipaddress.ip_network(text.strip().strip("[]"), strict=False)
    except ValueError:
        name = _name(text.strip().removeprefix("*.").lstrip("."))
    if not re.fullmatch(r"\*|[a-z0-9_.-]+", name):
        raise InputError(
            f"The web's allow and deny lists take hosts and networks, without ports or paths, not {text!r}."
        )
    return name


def _covers(entries: Sequence[str | Network], host: str) -> bool:
    return any(entry in ("*", host) or host.endswith(f".{entry}") for entry in entries if isinstance(entry, str))


def _address(text: str) -> Address:
    """Parse an address. An IPv6 address that embeds an IPv4 one becomes that, so that the same rules apply."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        carried = int(address) > 1 and any(address in network for network in _CARRY_IPV4)
        inner = (
            ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if carried else address.ipv4_mapped or address.sixtofour
        )
        return inner or address
    return address


def _is_public(address: Address) -> bool:
    return address.is_global and not address.is_multicast and not getattr(address, "is_site_local", False)
