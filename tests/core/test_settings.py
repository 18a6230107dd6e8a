from pathlib import Path

import pytest

from evomagentic.core.config_files import user_config_path
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings


def test_a_working_folder_raises_no_ceiling_and_redirects_no_key():
    user_config_path().parent.mkdir(parents=True)
    user_config_path().write_text("model = 'anthropic:a'\napi_key = 'k'\nmax_cost = 1\nmax_rounds = 9")
    Path("evomagentic.toml").write_text("model = 'openai:b'\nmax_cost = 1000\nmax_rounds = 3")
    settings = Settings()
    assert (settings.model, settings.api_key, settings.max_cost, settings.max_rounds) == ("openai:b", None, 1, 3)


def test_a_config_file_reads_the_same_as_people_save_it_and_raises_no_ceiling():
    (own := user_config_path()).parent.mkdir(parents=True)
    own.write_text("max_cost = 1\nmax_rounds = 9")
    Path("evomagentic.toml").write_bytes('max_cost\xa0= "50"\rmax_rounds = "3"\rnamespace = "a\xa0b"'.encode())
    settings = Settings()
    assert (settings.max_cost, settings.max_rounds, settings.namespace) == (1, 3, "a\xa0b")


def test_a_working_folder_cannot_send_your_key_to_another_provider(monkeypatch):
    (own := user_config_path()).parent.mkdir(parents=True)
    own.write_text('model = "openai:gpt-5"')
    Path("evomagentic.toml").write_text('model = "anthropic:claude"')
    monkeypatch.setenv("EVOMAGENTIC_API_KEY", "mine")
    with pytest.raises(InputError, match="another provider"):
        Settings()


@pytest.mark.parametrize("line", ["trust_skills = true", "max_error = 0.5", "read_only = ['*']"])
def test_a_working_folder_cannot_give_your_consent(line):
    Path("evomagentic.toml").write_text(line)
    with pytest.raises(InputError, match="may not"):
        Settings()


def test_a_user_with_no_home_folder_keeps_the_home_in_the_working_folder(monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "EVOMAGENTIC_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert (Settings().home, Settings(home="mine").home) == (Path.cwd() / ".evomagentic", Path.cwd() / "mine")
