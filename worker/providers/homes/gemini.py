"""Gemini's private home.

A reader does not trust the project, so Gemini takes nothing from it. A writer must, or Gemini would refuse it git. With
`--skip-trust` that trust comes after the settings are read: Gemini then loads the copy's instructions and skills, but
not its settings.
"""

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
from worker.providers.base import READ_ONLY_GIT, RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import front_matter, instructions, settings, skills
from worker.providers.homes.sources import CopySource, ProjectSource, SetupFile, SetupSource, UserSource

HOME_VARIABLE = "GEMINI_CLI_HOME"
# At this path the file is also the user's policy. Gemini drops `--admin-policy` on a machine with policies of its own.
POLICY_FILE = ".gemini/policies/read-only.toml"

# Either variable keeps Gemini from trusting a project. Only the first also overrules `--skip-trust`.
UNTRUSTED = {"GEMINI_RESTRICTED_MODE": "true", "GEMINI_CLI_TRUST_WORKSPACE": "false"}

# Plan mode is no restriction when headless, since the model may leave it. This policy denies that too.
_READING_TOOLS = ["read_file", "list_directory", "glob", "grep_search", "activate_skill", "invoke_agent"]
API_KEY_METHOD = "gemini-api-key"
_START_FOLDER = ".gemini/start"
_FILE_NAME = re.compile(r"\w[\w.-]*\.md", re.IGNORECASE)
# The front matter keys that are copied. Others can start a server, or name an endpoint and a command for its key.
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
    # Early versions of Gemini saved the model's name as a plain string.
    model: _Model | str = ""
    model_configs: dict[str, Any] = {}
    context: _Context = msgspec.field(default_factory=_Context)
    skills: _Skills = msgspec.field(default_factory=_Skills)


def start_folder(run_settings: RunSettings) -> str:
    """Return the task's folder, or a folder in the private home if the task's folder has broken settings.

    Broken settings in the folder that it starts in stop Gemini, even if it would not have used them.
    """
    if run_settings.project is None:
        return run_settings.folder
    copy = CopySource(run_settings)
    name = copy.folder / ".gemini/settings.json"
    if not copy.exists(name):
        return run_settings.folder
    with suppress(ValueError):
        settings.from_json(copy.strict_text(name) or "", dict)
        return run_settings.folder
    return f"{run_settings.home}/{_START_FOLDER}"


def other_folders(run_settings: RunSettings) -> list[str]:
    """Return the run's folders that lie outside the folder that Gemini starts in."""
    folders = dict.fromkeys((*run_settings.other_folders, run_settings.folder))
    return [folder for folder in folders if not paths.is_within(folder, run_settings.start_folder)]


def arguments(run_settings: RunSettings) -> list[str]:
    """Return the options that hold Gemini to its run's folders, and to what is in its private home."""
    # This option splits its value at commas. A private home's settings list the folders that have one.
    options = [f"--include-directories={folder}" for folder in other_folders(run_settings) if "," not in folder]
    if run_settings.reads_only:
        options.append(f"--admin-policy={run_settings.home}/{POLICY_FILE}")
    if run_settings.has_private_home:
        options += ["--allowed-mcp-server-names=none", "--extensions=none"]
    return options


def files(
    run_settings: RunSettings,
    users_variables: dict[str, str],
    allowance: ReadAllowance,
    login_advice: str,
    *,
    is_trusted: bool,
) -> dict[str, File]:
    """Return the home's files. `is_trusted` says whether Gemini is started with `--skip-trust`."""
    users_home = Path(users_variables.get(HOME_VARIABLE) or Path.home())
    users_folder = users_home / ".gemini"
    user_settings = settings.load(users_folder / "settings.json", settings.from_json, _Settings)
    dotenv = settings.load(users_folder / ".env", settings.from_dotenv, dict)
    user = UserSource(allowance)
    project = ProjectSource(run_settings, allowance) if run_settings.project else None

    names = _instruction_names(user_settings, project)
    blocks = [instructions.block(text) for text in _instructions_in(user, users_folder, names, set())]
    variables = dotenv | users_variables
    method = API_KEY_METHOD if run_settings.route else user_settings.security.auth.selected_type
    if method == API_KEY_METHOD and run_settings.route is None:
        # A writer's Gemini is told not to check its login, so a missing key is caught here.
        raise Failure("provider_authentication", f"Gemini is set to use an API key, and has none.\n{login_advice}")
    security = _security_settings(method, is_trusted=is_trusted)
    home_files = {
        ".gemini/settings.json": _build_settings(user_settings, variables, security, names, run_settings),
        POLICY_FILE: File(_policy(run_settings).encode()),
        f"{_START_FOLDER}/.keep": File(b""),
    }
    if project:
        blocks += _project_blocks(project, names, cli_loads_copy=is_trusted)
        home_files |= _subagents(user, users_folder) | _subagents(project, project.folder / ".gemini")
        tops = (".agents/skills", ".gemini/skills")
        project_skills = [skill for top in tops for skill in skills.find(project, project.folder / top)]
        if is_trusted and not run_settings.starts_elsewhere:
            project_skills = [
                skill for skill in project_skills if not project.is_in_copy(skill.folder / skills.MANIFEST)
            ]
        user_skills = [skill for top in tops for skill in skills.find(user, users_home / top)]
        home_files |= skills.copy_all([*project_skills, *user_skills], ".gemini/skills")
    home_files[".gemini/GEMINI.md"] = File(instructions.build_file(blocks, project, run_settings))
    return home_files


def _build_settings(
    user_settings: _Settings,
    variables: dict[str, str],
    security: dict[str, object],
    names: list[str],
    run_settings: RunSettings,
) -> File:
    saved_model = user_settings.model if isinstance(user_settings.model, str) else user_settings.model.name
    model = variables.get("GEMINI_MODEL") or saved_model
    with_commas = [folder for folder in other_folders(run_settings) if "," in folder]
    chosen = {
        "security": security,
        "advanced": {"ignoreLocalEnv": True},
        # Under ACP its commands would get a terminal, at which a pager or an editor waits for ever.
        "tools": {"shell": {"enableInteractiveShell": False}},
        "hooksConfig": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": model} if model else {},
        "modelConfigs": user_settings.model_configs,
        "skills": {"disabled": user_settings.skills.disabled},
        # `--include-directories` splits its value at commas, so folders with a comma are listed here. The others are
        # not, because Gemini expands `$NAME` in its settings.
        "context": {"fileName": names, "includeDirectories": with_commas},
    }
    return File(json.dumps(chosen).encode())


def _security_settings(method: str | None, *, is_trusted: bool) -> dict[str, object]:
    auth = {"selectedType": method} if method else {}
    if not is_trusted:
        # With folder trust on, Gemini will not run in a project that it does not trust.
        return {"auth": auth, "folderTrust": {"enabled": False}}
    # To check a login, Gemini loads a trusted project's `.gemini/.env`. It does not check a login that is marked as
    # external.
    return {"auth": {**auth, "useExternal": True}, "folderTrust": {"enabled": True}}


def saved_login_method(users_folder: Path) -> str | None:
    return settings.load(users_folder / "settings.json", settings.from_json, _Settings).security.auth.selected_type


def _policy(run_settings: RunSettings) -> str:
    """Return the rules for Gemini's tools. Its own fetching of pages is done by Google, so no run has it."""
    if not run_settings.reads_only:
        denied = ["web_fetch"] if run_settings.web_search else ["web_fetch", "google_web_search"]
        return _rule(denied, "deny", 999)
    policy = _rule("*", "deny", 900)
    if run_settings.profile is not RunProfile.TEXT_REVIEW:
        policy += _rule(_READING_TOOLS, "allow", 950)
    if run_settings.web_search:
        policy += _rule("google_web_search", "allow", 950)
    if run_settings.may_read_history:
        policy += _rule("run_shell_command", "allow", 950) + f"commandPrefix = {json.dumps(READ_ONLY_GIT)}\n"
    return policy


def _rule(tools: str | list[str], decision: str, priority: int) -> str:
    return f'[[rule]]\ntoolName = {json.dumps(tools)}\ndecision = "{decision}"\npriority = {priority}\n'


def _instruction_names(user_settings: _Settings, project: ProjectSource | None) -> list[str]:
    """Return the names of the instruction files. They are the only thing that is taken from a project's settings."""
    configured = user_settings.context.file_name
    text = project.text(project.folder / ".gemini/settings.json") if project else None
    if text:
        with suppress(ValueError):
            configured = settings.from_json(text.content, _Settings).context.file_name or configured
    names = [configured] if isinstance(configured, str) else configured[:8]
    return list(dict.fromkeys([*filter(_FILE_NAME.fullmatch, names), "GEMINI.md"]))


def _instructions_in(source: SetupSource, folder: PurePath, names: list[str], seen: set[Path]) -> list[SetupFile]:
    texts = instructions.read_existing(source, folder, names)
    return [each for text in texts for each in instructions.with_imports(source, text, seen)]


def _project_blocks(project: ProjectSource, names: list[str], *, cli_loads_copy: bool) -> list[str]:
    """Return the project's instructions. With `cli_loads_copy`, leave out the copy's, which Gemini loads itself."""
    seen: set[Path] = set()

    def wanted_in(folder: PurePath) -> list[SetupFile]:
        texts = _instructions_in(project, folder, names, seen)
        return [text for text in texts if not (cli_loads_copy and project.is_in_copy(text.name))]

    blocks = [instructions.block(text) for folder in project.levels for text in wanted_in(folder)]
    by_subfolder = {folder: wanted_in(folder) for folder in project.folders_below(set(names))}
    return blocks + instructions.nested_blocks(project, by_subfolder)


def _subagents(source: SetupSource, folder: PurePath) -> dict[str, File]:
    texts = filter(None, map(source.text, source.walk(folder / "agents", ".md")))
    return {
        f".gemini/agents/{text.name.name}": File(front_matter.keep_only(_SUBAGENT_KEYS, text.content)) for text in texts
    }
