"""Where each package manager fetches from, by its own settings.

A run gets none of the user's pip, npm or Go settings, because those can hold tokens. So a registry that only they name
is spelled out in the `setup` command, without any login.
"""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from gateway.setup.project.tool_settings import at, ini_of, text_of, toml_of
from shared.tasks import hosts

_PYPI = ("pypi.org", "files.pythonhosted.org")
_URL = re.compile(r"https?://[^\s\"',|]+")
_LOGIN = re.compile(r"(?<=://)[^/@]+@")


class Registry(Struct, frozen=True):
    hosts: tuple[str, ...]
    # The variables that lead the tool there, as they go before a command.
    prefix: str = ""


def for_pip(root: Path, requirements: list[str]) -> Registry:
    settings: dict[str, str] = {}
    for path in (Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", _config_folder() / "pip/pip.conf"):
        sections = ini_of(path)
        settings |= sections.get("global", {}) | sections.get("install", {})
    index = _urls(os.environ.get("PIP_INDEX_URL") or settings.get("index-url"))
    extra = _urls(os.environ.get("PIP_EXTRA_INDEX_URL") or settings.get("extra-index-url"))
    lines = (line for name in requirements for line in text_of(root / name).splitlines())
    named = [url for line in lines for url in _urls(line.partition(" #")[0]) if not line.lstrip().startswith("#")]
    prefix = _assigning(PIP_INDEX_URL=index, PIP_EXTRA_INDEX_URL=extra)
    return Registry((*_python_index(index), *_hosts_of([*extra, *named])), prefix)


def for_uv(root: Path) -> Registry:
    """The lock file names the host of each package's files, which need not be that of its index."""
    own = toml_of(root / "uv.toml") or at(toml_of(root / "pyproject.toml"), "tool", "uv")
    users = _urls(os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"))
    users = users or _default_uv_index(toml_of(_config_folder() / "uv/uv.toml"))
    index = _default_uv_index(own)
    locked = _hosts_of([*_urls(text_of(root / "uv.lock")), *_urls(str(at(own, "index")))])
    return Registry((*_python_index(index or users), *locked), "" if index else _assigning(UV_DEFAULT_INDEX=users))


def for_poetry(root: Path) -> Registry:
    sources = at(toml_of(root / "pyproject.toml"), "tool", "poetry", "source")
    return Registry((*_PYPI, *_hosts_of(_urls(str(sources)))))


def for_node(root: Path, lock_file: str) -> Registry:
    settings: dict[str, str] = {}
    for path in (Path.home() / ".npmrc", root / ".npmrc"):
        settings |= ini_of(path, has_sections=False).get("global", {})
    registry = _urls(os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY"))  # noqa: SIM112
    registry = registry or _urls(settings.get("registry"))
    scoped = [url for key, value in settings.items() if key.endswith(":registry") for url in _urls(value)]
    locked = re.findall(r"(?:resolved\"?:?|tarball:) +\"?(https?://[^\s\"]+)", text_of(root / lock_file))
    default = "registry.yarnpkg.com" if lock_file == "yarn.lock" else "registry.npmjs.org"
    found = (*(_hosts_of(registry) or [default]), *_hosts_of([*scoped, *locked]))
    return Registry(found, _assigning(npm_config_registry=registry))


def for_cargo(root: Path) -> Registry:
    """A run has the `source` table of the user's Cargo settings, so nothing needs to be spelled out."""
    sources: dict[str, object] = {}
    for folder in (Path.home(), root):
        sources |= at(toml_of(folder / ".cargo/config.toml"), "source") or {}
    replacement = at(sources, "crates-io", "replace-with")
    if replacement:
        return Registry(_hosts_of(_urls(str(at(sources, str(replacement), "registry")))))
    from_git = re.findall(r'^source = "git\+(https://[^"]+)', text_of(root / "Cargo.lock"), re.MULTILINE)
    return Registry(("index.crates.io", "static.crates.io", *_hosts_of(from_git)))


def for_go() -> Registry:
    saved = at(ini_of(_config_folder() / "go/env", has_sections=False), "global", "goproxy")
    proxies = _urls(os.environ.get("GOPROXY") or saved)[:1]
    return Registry((*(_hosts_of(proxies) or ["proxy.golang.org"]), "sum.golang.org"), _assigning(GOPROXY=proxies))


def _default_uv_index(settings: object) -> list[str]:
    indexes = at(settings, "index")
    defaults = [at(index, "url") for index in indexes if at(index, "default")] if isinstance(indexes, list) else []
    return _urls(str(defaults or at(settings, "index-url")))[:1]


def _python_index(urls: list[str]) -> tuple[str, ...]:
    found = _hosts_of(urls)
    return _PYPI if found in ((), _PYPI[:1]) else found


def _config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _urls(text: str | None) -> list[str]:
    return [_LOGIN.sub("", url) for url in _URL.findall(text or "")]


def _hosts_of(urls: Iterable[str]) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for address in dict.fromkeys(_LOGIN.sub("", url).split("/")[2] for url in urls):
        with suppress(ValueError):
            parts = urlsplit(f"//{address}")
            name = hosts.LOCALHOST if parts.hostname == "127.0.0.1" else parts.hostname or ""
            if "*" not in name:
                found |= dict.fromkeys(hosts.normalize([f"{name}:{parts.port}" if parts.port else name]))
    return tuple(found)


def _assigning(**variables: list[str]) -> str:
    return "".join(f"{name}={shlex.quote(' '.join(urls))} " for name, urls in variables.items() if urls)
