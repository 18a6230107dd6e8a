"""Which model serves which role."""

import copy
from collections.abc import Callable, Mapping

from langchain_core.language_models import BaseChatModel

from evomagentic.backends.models.client import Client
from evomagentic.backends.models.providers import open_model
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings

ModelSpec = str | BaseChatModel


class ModelPool:
    """A client for each role. Roles that name the same model share one."""

    def __init__(self, main: ModelSpec, roles: Mapping[str, ModelSpec], settings: Settings) -> None:
        opened: dict[str | int, Client] = {}

        def client(spec: ModelSpec) -> Client:
            key = spec if isinstance(spec, str) else id(spec)
            if key not in opened:
                opened[key] = Client(open_model(spec, settings), settings)
            return opened[key]

        self.main = client(main)
        self.roles = {role: client(spec) for role, spec in roles.items()}

    def for_role(self, role: str) -> Client:
        return self.roles.get(role, self.main)

    @property
    def clients(self) -> list[Client]:
        return list(dict.fromkeys([self.main, *self.roles.values()]))

    def wrapped(self, wrap: Callable[[Client], Client]) -> "ModelPool":
        """Return a copy of the pool with each client wrapped, for example in a cache."""
        pool = copy.copy(self)
        pool.main, pool.roles = wrap(self.main), {role: wrap(client) for role, client in self.roles.items()}
        return pool

    def prepare(self) -> None:
        for client in self.clients:
            client.prepare()

    def require_prices(self, max_cost: float | None) -> None:
        if max_cost is None:
            return
        if unpriced := [client.model.spec for client in self.clients if not client.priced]:
            raise InputError(
                f"--max-cost cannot be enforced, since the price of {unpriced[0]} is not known. "
                "Give --prices INPUT,OUTPUT in dollars for a million tokens, or use --max-tokens."
            )
