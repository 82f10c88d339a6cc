"""Gemini's private home.

A reader does not trust the project, so Gemini takes nothing from it. A writer must, or Gemini would refuse it git. With
`--skip-trust` that trust comes after the settings are read: Gemini then loads the copy's instructions and skills, but
not its settings.
"""

import io
import json
import re
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec import Struct

from shared.base import paths
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import front_matter, instructions, settings, skills
from worker.providers.homes.sources import CopySource, ProjectSource, SetupFile, SetupSource, UserSource

HOME_VARIABLE = "GEMINI_CLI_HOME"
LOGIN_HELP = "Run `gemini` once and sign in, or list GEMINI_API_KEY in providers.gemini.pass_env."
# There it counts as the user's policy too. Gemini drops `--admin-policy` on a machine that has policies of its own.
POLICY_FILE = ".gemini/policies/read-only.toml"

# Plan mode is no restriction when headless, since the model may leave it. This policy denies that too.
_DENY_ALL = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 900\n'
_ALLOW_READING = """[[rule]]
toolName = ["read_file", "list_directory", "glob", "grep_search", "activate_skill", "invoke_agent"]
decision = "allow"
priority = 950
"""
_BY_KEY = "gemini-api-key"
_START_FOLDER = ".gemini/start"
_LOGIN_VARIABLES = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
_FILE_NAME = re.compile(r"\w[\w.-]*\.md", re.IGNORECASE)
# What is left out can start a server, or name an endpoint and a command that gives its key.
_SUBAGENT_KEYS = frozenset({"name", "description", "tools", "model", "temperature", "max_turns", "timeout_mins"})


class _Auth(Struct, rename="camel"):
    selected_type: str | None = None


class _Security(Struct):
    auth: _Auth = msgspec.field(default_factory=_Auth)


class _Model(Struct):
    name: str | None = None


class _Context(Struct, rename="camel"):
    file_name: str | list[str] = []


class _Skills(Struct):
    disabled: list[str] = []


class _Settings(Struct, rename="camel"):
    security: _Security = msgspec.field(default_factory=_Security)
    # Early versions saved the name alone.
    model: _Model | str = ""
    model_configs: dict[str, Any] = {}
    context: _Context = msgspec.field(default_factory=_Context)
    skills: _Skills = msgspec.field(default_factory=_Skills)


def start_folder(setting: RunSettings) -> str:
    """Gemini stops at broken settings in the folder that it starts in, even if it would not have used them."""
    if setting.project is None:
        return setting.folder
    copy = CopySource(setting)
    if not copy.is_there(name := copy.folder / ".gemini/settings.json"):
        return setting.folder
    with suppress(ValueError):
        settings.from_json(copy.strict_text(name) or "", dict)
        return setting.folder
    return f"{setting.home}/{_START_FOLDER}"


def other_folders(setting: RunSettings) -> list[str]:
    every = dict.fromkeys((*setting.other_folders, setting.folder))
    return [folder for folder in every if not paths.is_within(folder, setting.start_folder)]


def files(setting: RunSettings, users_variables: dict[str, str], allowance: Allowance, command: str) -> dict[str, File]:
    users_home = Path(users_variables.get(HOME_VARIABLE) or Path.home())
    users_folder = users_home / ".gemini"
    users = settings.load(users_folder / "settings.json", settings.from_json, _Settings)
    dotenv = settings.load(users_folder / ".env", _from_dotenv, dict)
    user = UserSource(allowance)
    project = ProjectSource(setting, allowance) if setting.project else None

    names = _instruction_names(users, project)
    blocks = [instructions.block(text) for text in _instructions_in(user, users_folder, names, set())]
    login = {name: dotenv[name] for name in _LOGIN_VARIABLES if dotenv.get(name)}
    policy = _DENY_ALL if setting.profile is RunProfile.TEXT_REVIEW else _DENY_ALL + _ALLOW_READING
    found = {
        ".gemini/settings.json": _settings(users, dotenv | users_variables, names, setting),
        ".env": File("".join(f"{name}={value}\n" for name, value in login.items()).encode()),
        POLICY_FILE: File(policy.encode() if setting.reads_only else b""),
        f".gemini/commands/{command}.toml": File(b'prompt = "Your task follows."\n'),
        f"{_START_FOLDER}/.keep": File(b""),
    }
    if project:
        blocks += _projects_blocks(project, names, has_copys=not setting.reads_only)
        found |= _subagents(user, users_folder) | _subagents(project, project.folder / ".gemini")
        tops = (".agents/skills", ".gemini/skills")
        projects = [skill for top in tops for skill in skills.find(project, project.folder / top)]
        if not setting.reads_only and not setting.starts_elsewhere:
            projects = [skill for skill in projects if not project.is_in_copy(skill.folder / skills.MANIFEST)]
        own = [skill for top in tops for skill in skills.find(user, users_home / top)]
        found |= skills.copies([*projects, *own], ".gemini/skills")
    found[".gemini/GEMINI.md"] = File(instructions.joined(blocks, project, setting))
    return found


def _settings(users: _Settings, variables: dict[str, str], names: list[str], setting: RunSettings) -> File:
    model = variables.get("GEMINI_MODEL") or (users.model if isinstance(users.model, str) else users.model.name)
    with_commas = [folder for folder in other_folders(setting) if "," in folder]
    chosen = {
        "security": _security(users, variables, setting),
        "advanced": {"ignoreLocalEnv": True},
        "hooksConfig": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": model} if model else {},
        "modelConfigs": users.model_configs,
        "skills": {"disabled": users.skills.disabled},
        # The option splits its value at commas. Settings have their own flaw: they expand `$NAME`.
        "context": {"fileName": names, "includeDirectories": with_commas},
    }
    return File(json.dumps(chosen).encode())


def _security(users: _Settings, variables: dict[str, str], setting: RunSettings) -> dict[str, object]:
    has_key = bool(variables.get("GEMINI_API_KEY"))
    method = users.security.auth.selected_type or (_BY_KEY if has_key else None)
    auth = {"selectedType": method} if method else {}
    if setting.reads_only:
        # With folder trust on, Gemini will not run in a project that it does not trust.
        return {"auth": auth, "folderTrust": {"enabled": False}}
    # To check a login, Gemini loads a trusted project's `.gemini/.env`. It does not check an external one.
    if method == _BY_KEY and not has_key:
        raise Failure("provider_authentication", f"Gemini is set to use an API key, and has none.\n{LOGIN_HELP}")
    return {"auth": {**auth, "useExternal": True}, "folderTrust": {"enabled": True}}


def _from_dotenv(content: str, kind: type[dict[str, str]]) -> dict[str, str]:
    from dotenv import dotenv_values

    return {
        name: value for name, value in dotenv_values(stream=io.StringIO(content), interpolate=False).items() if value
    }


def _instruction_names(users: _Settings, project: ProjectSource | None) -> list[str]:
    """Of a project's settings, only these names are taken."""
    named = users.context.file_name
    if project and (text := project.text(project.folder / ".gemini/settings.json")):
        with suppress(ValueError):
            named = settings.from_json(text.content, _Settings).context.file_name or named
    names = [named] if isinstance(named, str) else named[:8]
    return list(dict.fromkeys([*filter(_FILE_NAME.fullmatch, names), "GEMINI.md"]))


def _instructions_in(source: SetupSource, folder: PurePath, names: list[str], seen: set[Path]) -> list[SetupFile]:
    texts = instructions.existing(source, folder, names)
    return [each for text in texts for each in instructions.with_imports(source, text, seen)]


def _projects_blocks(project: ProjectSource, names: list[str], *, has_copys: bool) -> list[str]:
    """With `has_copys`, Gemini itself loads whatever is in the copy."""
    seen: set[Path] = set()

    def wanted_in(folder: PurePath) -> list[SetupFile]:
        texts = _instructions_in(project, folder, names, seen)
        return [text for text in texts if not (has_copys and project.is_in_copy(text.name))]

    blocks = [instructions.block(text) for folder in project.levels for text in wanted_in(folder)]
    below = {folder: wanted_in(folder) for folder in project.folders_below(set(names))}
    return blocks + instructions.nested_blocks(project, below)


def _subagents(source: SetupSource, folder: PurePath) -> dict[str, File]:
    texts = filter(None, map(source.text, source.walk(folder / "agents", ".md")))
    return {
        f".gemini/agents/{text.name.name}": File(front_matter.keeping(_SUBAGENT_KEYS, text.content)) for text in texts
    }
