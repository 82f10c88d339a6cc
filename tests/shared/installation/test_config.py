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
