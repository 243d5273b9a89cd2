import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings.secrets import expand, redact, scrub
from tests.reading import settings_for


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db/shop",
        "sftp://me:a@hunter2/x@host/a",
        "https://hunter2@host/a",
        "s3://b/a?sig=hunter2",
    ],
)
def test_a_secret_in_a_url_is_in_no_dump_repr_or_message(url):
    settings = settings_for(source=url)
    assert "hunter2" not in redact(url) + settings.model_dump_json() + repr(settings) + scrub(f"at {url}", url)
    assert settings.sales.source == url


def test_a_password_from_the_environment_may_hold_any_character(monkeypatch):
    monkeypatch.setenv("SECRET", "p@ss/word")
    url = "postgresql://me:${SECRET}@db/shop"
    assert expand(url, escape_login=True) == "postgresql://me:p%40ss%2Fword@db/shop"
    assert scrub("p@ss/word or p%40ss%2Fword", url) == "*** or ***"
    assert redact(url) == url


def test_the_password_of_a_whole_url_from_the_environment_is_scrubbed(monkeypatch):
    monkeypatch.setenv("DATABASE", "postgresql://me:hunter2@db/shop")
    assert scrub("bad password hunter2", "${DATABASE}") == "bad password ***"


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("SECRET", raising=False)
    with pytest.raises(SettingsError, match="SECRET is not set"):
        expand("${SECRET}")
