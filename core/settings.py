"""The operator's settings: from arguments, then `EVOMAGENTIC_*` variables, then `evomagentic.toml` files."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from evomagentic.core.config_files import default_home, file_settings


def _split(value: Any) -> Any:
    """Read `a,b`, as variables and flags spell a list."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    """Read `critic=openai:<model>,coder=local`, as variables and flags spell a table."""
    items = _split(value)
    if not isinstance(items, list):
        return value
    if malformed := [item for item in items if "=" not in item]:
        raise ValueError(f"write ROLE=MODEL, not {malformed[0]!r}")
    return {role.strip(): model.strip() for role, model in (item.split("=", 1) for item in items)}


Listed = BeforeValidator(_split)

LEARNERS = ("memory", "skills", "policy", "graph")
EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"
TRANSCRIBER = "openai/whisper-base"
SandboxKind = Literal["auto", "bubblewrap", "docker", "podman", "monty", "none"]
UNATTENDED = {"ask": False, "review": False}
"""Overrides for runs that nobody watches, such as evaluations and practice."""
ON_THIS_MACHINE = {"database": None, "chroma_url": None}
"""Overrides that keep a throwaway home away from shared servers."""
LONGEST_NAME, NAME = 200, r"^[^\x00]*$"
Rule = Literal["guarded", "plain"]


class Settings(BaseSettings):
    """The operator's settings: models, keys, the sandbox, the home and limits. A run's context can only narrow them.

    Each field is a keyword argument. One that is not given is read from its `EVOMAGENTIC_*` variable, and then from
    `evomagentic.toml`.

    Raises:
        ValueError: A name is unknown, a value is not valid, or a settings file cannot be read.

    Example:
        >>> settings = Settings(namespace="shop", read_only=["get_order"], max_cost=0.50)
    """

    model_config = SettingsConfigDict(
        env_prefix="EVOMAGENTIC_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    model: str = "local"
    """`local`, `local:small`, `local:<repository, folder or .gguf>`, or LangChain's `provider:model`."""
    role_models: Annotated[dict[str, str], NoDecode, BeforeValidator(_pairs)] = {}
    """Other models for some roles: `manager`, `vision` or an agent's name."""
    base_url: str | None = None
    """The server for `model`, and for roles' models of the same provider."""
    api_key: SecretStr | None = None
    """The key for the same models, in place of the provider's own variable."""
    temperature: float | None = Field(None, ge=0)
    """By default 0 for `local`, and the model's own choice elsewhere."""
    reply_tokens: int | None = Field(None, gt=0)
    """The longest reply, thinking included. By default 1,024 for `local`, and the provider's own limit elsewhere."""
    context_size: int | None = Field(None, ge=512)
    """The context window to allocate for `local` and Ollama, in tokens."""
    tool_calls: Literal["auto", "text"] = "auto"
    """`auto` uses native tool calls where the model has them; `text` never does."""
    prices: Annotated[tuple[float, float] | None, NoDecode, Listed] = None
    """Dollars for a million input tokens and a million output tokens, for models with no published price."""
    request_timeout: float = Field(600, gt=0)
    """Seconds that a server may stay silent."""
    retries: int = Field(5, ge=0)
    """How often a request is sent again after a rate limit, an outage or a lost connection."""
    requests_per_minute: float | None = Field(None, gt=0)
    """The most requests that one process sends to each model, whatever the number of runs at work."""

    home: Path = Field(default_factory=default_home)
    """The folder that holds runs and what is learned. By default in your user data folder, or else `./.evomagentic`."""
    database: SecretStr | None = None
    """A `postgresql://` address. The database then holds all that is stored, and the home only copies."""
    database_schema: str = Field("evomagentic", pattern=r"^[a-z_][a-z0-9_]{0,39}$")
    """The schema of that database which holds it."""
    chroma_url: SecretStr | None = None
    """A Chroma server for the search index, as `http://HOST:PORT`. By default the index is in the home."""
    keep_days: float = Field(30, ge=0)
    """Days after which a finished run's checkpoints, attachments and large tool results are removed. 0 is never."""
    namespace: str = Field("default", min_length=1, max_length=LONGEST_NAME, pattern=NAME)
    """The namespace of runs whose context names none."""
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    """The subject (an app's customer) of runs whose context names none."""
    single_user: bool = False
    """Embedded and served runs that name no subject or user are the operator's, as the command's are."""
    now: datetime | None = None
    """A fixed clock, for tests and evaluations. By default the model is told this machine's date."""
    learn: str = "auto"
    """Which built-in learners are on: `none`, `auto`, `all`, or a list. `auto` has `graph` only with a `teacher`."""
    frozen: bool = False
    """Use what was learned, and change none of it."""
    read_only: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Tools that change nothing, and so may be called unasked. Any tool that is not declared so counts as a write."""
    trust_skills: bool = False
    """A skill that calls your tools serves as soon as it is ready, without waiting for `skills approve`."""
    max_error: float | None = Field(None, gt=0, lt=1)
    """The share of requests, such as 0.02, on which the policy's choice may be worse than your model's."""
    cheap_model: str | None = None
    """A cheaper model, which the policy gives the requests that it is good enough for. It needs `max_error`."""
    explore: float = Field(0.3, ge=0, le=1)
    """The highest chance that a learner tries something new. It is reached only where runs keep failing."""
    policy_rule: Rule = "guarded"
    """`plain` is textbook REINFORCE, for comparison: it samples every decision, and needs no evidence to override."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the policy's first weights, and of every random choice that a learner makes."""
    teacher: str | None = None
    """A stronger model to write skills, corrections and principles with. By default the coder's model does."""
    embeddings: str = Field(EMBEDDINGS, min_length=1)
    """The sentence-transformers model that learners search with: its name on the hub, or its folder."""
    recall_count: int = Field(3, gt=0)
    """The most experiences that a run recalls."""
    recall_tokens: int = Field(1500, gt=0)
    """About the most tokens that a run recalls, facts first."""
    transcriber: str = Field(TRANSCRIBER, min_length=1)
    """The Whisper model for recordings: its name on the hub, or its folder."""
    encoding: str | None = None
    """The encoding of text files that are not in Unicode, such as `cp1250`. By default it is detected."""
    json_output: bool = False
    """The command prints JSON. Its flag, variable and key are named `json`."""

    team: Literal["auto", "always", "full"] = "auto"
    """`auto` tries one agent before the team. `always` starts with the team, and `full` with all eight agents."""
    max_rounds: int = Field(10, gt=0)
    """The most turns that agents may take in a run."""
    max_replans: int = Field(2, ge=0)
    """The most new plans after the first."""
    max_stalls: int = Field(2, ge=0)
    """More stalls than this cause a replan."""
    max_tokens: int | None = Field(None, gt=0)
    """No model call starts once a run has used this many tokens."""
    max_cost: float | None = Field(None, gt=0)
    """No model call starts once a run has cost this many dollars."""
    timeout: float | None = Field(None, gt=0)
    """Seconds that a run may work."""

    sandbox: SandboxKind = "auto"
    """`auto` is bubblewrap where it works, else Monty. `none` runs model-written code unprotected."""
    sandbox_image: str = Field("quay.io/jupyter/scipy-notebook:python-3.12", pattern=r"^\w")
    """For `docker` and `podman`. It needs `python3`, and whatever programs and checks are to use."""
    program_seconds: float = Field(60, gt=0)
    """Seconds that one program may run."""
    check_seconds: float = Field(600, gt=0)
    """Seconds that a task's check may run."""
    program_memory_mb: int = Field(2048, ge=64)
    """The memory that one program may use."""
    allowed_folders: Annotated[tuple[Path, ...] | None, NoDecode, Listed] = None
    """Where a task's files and workspace may lie. Unset, anywhere; under a LangGraph server, nowhere."""

    web: bool = False
    """Agents may search, read pages and drive a browser."""
    web_allow: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """If set, the only hosts and networks that agents may reach. A private address has to be named here."""
    web_deny: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Hosts and networks that agents may never reach."""
    search_tool: str | None = None
    """A LangChain search tool, as `module:name` or `file.py:name`. By default one that needs no key."""
    browser: Path | None = None
    """Chromium's or Chrome's program. By default, one on the PATH, or else Playwright's own."""

    ask: bool = False
    """A run may pause to ask you a question, and asks for help when it keeps stalling."""
    review: bool = False
    """You see each plan first, and can change it. It implies `ask`."""
    approve: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Tools and agents whose every call waits for your approval. An entry may be a pattern, or have a condition."""

    mcp: Path | None = None
    """A JSON file with `mcpServers`, whose tools the agents get."""
    agents: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Your own agents, as `module:name` or `file.py:name`."""
    tools: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Your own LangChain tools, as `module:name` or `file.py:name`. The name may be of a list."""
    learners: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Your own learners, named as tools are. They are on whatever `learn` says."""
    drop_agents: Annotated[tuple[str, ...], NoDecode, Listed] = ()
    """Built-in agents that the manager is not offered. The tester and the critic still verify."""

    @property
    def learning(self) -> tuple[str, ...]:
        """The built-in learners that are on."""
        if self.learn == "auto" and not (self.teacher or self.frozen):  # Frozen, the graph costs no model call.
            return tuple(name for name in LEARNERS if name != "graph")
        return LEARNERS if self.learn in ("auto", "all") else tuple(n for n in LEARNERS if n in self.learn.split(","))

    @property
    def asks(self) -> bool:
        return self.ask or self.review

    @field_validator("learn", mode="before")
    @classmethod
    def _learners(cls, value: Any) -> str:
        given = _split(value)
        names = [str(name).lower() for name in given] if isinstance(given, list | tuple) else [value]
        if names in ([], ["none"], ["auto"], ["all"]):
            return names[0] if names else "none"
        if unknown := [name for name in names if name not in LEARNERS]:
            raise ValueError(f"write none, auto, all or a list of {', '.join(LEARNERS)}, not {unknown[0]!r}")
        return ",".join(name for name in LEARNERS if name in names)

    @field_validator("database", "chroma_url")
    @classmethod
    def _address(cls, given: SecretStr | None, about: ValidationInfo) -> SecretStr | None:
        schemes = ("postgresql://", "postgres://") if about.field_name == "database" else ("http://", "https://")
        if given and not given.get_secret_value().startswith(schemes):
            raise ValueError(f"it has to start with {schemes[0]}")
        place = given.get_secret_value().partition("://")[2] if given else ""
        if re.search(r"[/?#@].*@", place) and not re.fullmatch(r"([^/?#@]*@)?[^?@]*\?\w+=.*", place):
            # Parts of the password would be taken for the host, and shown as such.
            raise ValueError("write @ / ? and # in its password as %40 %2F %3F and %23")
        return given or None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            b"a".decode(name or "utf-8", "replace")
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}. Name one such as cp1250 or shift_jis") from None
        return name

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        files = file_settings(cls.model_fields)
        return init_settings, env_settings, InitSettingsSource(settings_cls, files)
