import os

import pytest

from shared.base.errors import Refusal
from shared.installation import secrets
from shared.installation.config import ConfigFile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.toml"


def test_a_change_applies_without_a_restart(path):
    config = ConfigFile(path)
    assert config.current().default_provider is None
    path.write_text('default_provider = "codex"')
    assert config.current().default_provider == "codex"


def test_a_file_saved_on_windows_reads_the_same(path):
    path.write_bytes(b'\xef\xbb\xbf# mine\r\n[providers.codex]\r\nargs = ["-x"]\r\n')
    assert ConfigFile(path).current().provider("codex").args == ("-x",)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"default_providr = 'codex'", "default_providr"),
        (b"[providers.codex]\ncomand = ['x']", "comand"),
        (b"[providers.nobody]", "nobody"),
        (b"default_provider = 'shell'", "default_provider"),
        (b"[providers.codex]\ncommand = 'codex'", "command"),
        (b"default_provider = 'nobody'", "default_provider"),
        (b"providers = 1", "providers"),
        (b"[providers.mine]\nacp = 'mine acp'", r"providers\.mine\.acp"),
        (b"[providers.mine]\nacp = []", r"providers\.mine\.acp"),
        (b"[providers.mine]\nacp = ['a']\napi = 'other'", "`mine` needs an `api` that is one of anthropic"),
        (b"[providers.mine]\nacp = ['mine acp']", "each word of `acp`"),
        (b"default_provider = 'Claude'", "one of claude, codex"),
        (b"[providers.mine]\nacp = ['a']\napi_url = 'http://a'", "Set `api` too"),
        (b"[providers.mine]\nacp = ['a']\ncommand = ['a']", "leave `command` out"),
        (b"[providers.gemini]\nacp = ['gemini', '--acp']", "such as gemini-acp"),
        (b"[providers.'My Agent']\nacp = ['a']", "lower-case"),
        (b"\n\nnot toml", "line 3"),
        ("a = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_is_named(path, content, named):
    path.write_bytes(content)
    with pytest.raises(Refusal, match=named):
        ConfigFile(path).current()


@pytest.mark.parametrize(
    "spoil",
    [lambda path: path.symlink_to(path), os.mkfifo, os.mkdir, lambda path: path.write_text("a = " + "[" * 5000)],
    ids=["a link to itself", "a named pipe", "a folder", "endless nesting"],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(path, spoil):
    spoil(path)
    with pytest.raises(Refusal, match=r"config\.toml"):
        ConfigFile(path).current()


def test_an_acp_agent_is_a_provider_whose_key_is_passed_and_whose_api_gives_its_vendor(path):
    path.write_text(
        'default_provider = "my-agent"\n[providers.my-agent]\nacp = ["/bin/sh", "a"]\nargs = ["b"]\napi = "gemini"'
    )
    config = ConfigFile(path).current()
    record = config.record("my-agent")
    assert (record.vendor, record.has_readable_api, record.is_verified) == ("google", True, False)
    assert config.acp_entry("my-agent").command == ("/bin/sh", "a", "b")
    assert (config.provider("my-agent").pass_env, config.installed_agents()[-1]) == (("GEMINI_API_KEY",), "my-agent")


def test_secrets_are_read_literally(path):
    path.write_bytes(b"\xef\xbb\xbfA=1\r\n# note\r\nexport B = \"two words\"\r\nC='${A}$x'\r\n")
    path.chmod(0o600)
    assert secrets.read(path) == {"A": "1", "B": "two words", "C": "${A}$x"}


@pytest.mark.parametrize(
    ("mode", "content", "named"), [(0o644, "A=hush", "chmod 600"), (0o600, "A=1\nB: hush", "line 2")]
)
def test_a_bad_secrets_file_is_refused_without_being_quoted(path, mode, content, named):
    path.write_text(content)
    path.chmod(mode)
    with pytest.raises(Refusal, match=named) as refused:
        secrets.read(path)
    assert "hush" not in refused.value.hint.replace(str(path), "")


def test_gemini_over_acp_has_the_variables_of_the_built_in_one_unless_it_has_an_api(path):
    tables = {
        "gemini": "env = {A = 'a'}",
        "same": "acp = ['gemini', '--acp']",
        "own": "acp = ['gemini']\napi = 'gemini'",
    }
    path.write_text("".join(f"[providers.{name}]\n{table}\n" for name, table in tables.items()))
    config = ConfigFile(path).current()
    assert (config.provider("same").env, config.provider("own").env) == ({"A": "a"}, {})
