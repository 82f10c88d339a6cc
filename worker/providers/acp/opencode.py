"""opencode. In a private home it loads nothing from the project, and Solar gives it the instructions and skills."""

import json
from pathlib import Path

from shared.installation.providers import ApiKind
from shared.tasks.spec import RunProfile
from worker.providers.acp.agent import AcpAgent, acp_config
from worker.providers.base import READ_ONLY_GIT, RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import instructions, skills, unverified
from worker.providers.homes.sources import ProjectSource, UserSource

_FOLDER = ".config/opencode"
# Its name for each kind of API, and the version that it expects at the end of that API's URL.
_PROVIDERS: dict[ApiKind, tuple[str, str]] = {
    "anthropic": ("anthropic", "/v1"),
    "openai": ("openai", ""),
    "gemini": ("google", "/v1beta"),
}
_SWITCHES = (
    *("OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_PURE", "OPENCODE_DISABLE_DEFAULT_PLUGINS"),
    *("OPENCODE_DISABLE_EXTERNAL_SKILLS", "OPENCODE_DISABLE_CLAUDE_CODE"),
    *("OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD"),
)
# At every start opencode fetches its kit for plugins from npm, unless these say that it is there. No plugin is loaded.
_PLUGIN_KIT = {
    f"{_FOLDER}/node_modules/.keep": File(b""),
    f"{_FOLDER}/package-lock.json": File(b'{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}'),
}
# Whatever its switches say, opencode runs the plugins of the project that it starts in.
_PLUGIN_FILES = {
    **dict.fromkeys((".opencode/plugin", ".opencode/plugins"), ()),
    **dict.fromkeys(("opencode.json", "opencode.jsonc"), ("plugin",)),
    **dict.fromkeys((".opencode/opencode.json", ".opencode/opencode.jsonc"), ("plugin",)),
}
_INSTRUCTION_NAMES = ("AGENTS.md", "CLAUDE.md")
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")


class Opencode(AcpAgent):
    home_variables = (*AcpAgent.home_variables, "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_DB")
    home_names = (".opencode", _FOLDER, ".local/share/opencode")
    session_pattern = ".local/share/opencode/opencode.db*"
    own_denial = "The user has specified a rule which prevents you"

    def model_option(self, settings: RunSettings) -> str | None:
        """opencode puts the name of a model's provider before the model's."""
        model = self.model(settings)
        api = acp_config(settings).api
        if model is None or api is None:
            return model
        prefix = f"{_PROVIDERS[api][0]}/"
        return prefix + model.removeprefix(prefix)

    def variables(self, settings: RunSettings) -> dict[str, str]:
        variables = super().variables(settings)
        if settings.has_private_home:
            return variables | dict.fromkeys(_SWITCHES, "true")
        return variables | {"OPENCODE_CONFIG_CONTENT": json.dumps(self._model_settings(settings))}

    def start_folder(self, settings: RunSettings) -> str:
        """Start outside a project that has plugins, and outside a commit under review, whose instructions it reads."""
        if settings.profile is RunProfile.REPOSITORY_REVIEW or unverified.find_programs(settings, _PLUGIN_FILES):
            return f"{settings.home}/{_FOLDER}"
        return settings.folder

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        chosen = self._model_settings(settings) | {
            "permission": _permissions(settings),
            "experimental": {"continue_loop_on_deny": True},
            "share": "disabled",
            "snapshot": False,
            "lsp": False,
            "formatter": False,
        }
        files = super().home_files(settings, users_variables, allowance) | _set_up(settings, allowance)
        return files | _PLUGIN_KIT | {f"{_FOLDER}/opencode.json": File(json.dumps(chosen).encode())}

    def _model_settings(self, settings: RunSettings) -> dict[str, object]:
        api = acp_config(settings).api
        model = self.model_option(settings)
        # A session's title would cost a call to the model.
        chosen: dict[str, object] = {"agent": {"title": {"disable": True}}}
        if model is not None:
            chosen["model"] = model
        if api is not None and settings.route is not None:
            name, version = _PROVIDERS[api]
            options = {"baseURL": settings.route.url + version, "apiKey": settings.route.placeholder}
            # Listing the model lets opencode use one that is newer than its own catalogue.
            models: dict[str, object] = {model.partition("/")[2]: {}} if model else {}
            chosen |= {"enabled_providers": [name], "provider": {name: {"options": options, "models": models}}}
        return chosen


def _permissions(settings: RunSettings) -> dict[str, object]:
    """Return the rules for its tools. The last that matches wins, and a denied tool is not offered to the model."""
    if settings.profile is RunProfile.TEXT_REVIEW:
        return {"*": "deny"}
    if not settings.reads_only:
        return {"*": "allow", "question": "deny", "webfetch": "deny", "websearch": "deny"}
    rules: dict[str, object] = {"*": "deny"} | dict.fromkeys(("read", "glob", "grep", "list", "skill"), "allow")
    folders = (settings.folder, *settings.other_folders, f"{settings.home}/{_FOLDER}/skills")
    rules["external_directory"] = {"*": "deny"} | {f"{folder}/*": "allow" for folder in folders}
    if settings.may_read_history:
        rules["bash"] = {"*": "deny"} | {f"{command} *": "allow" for command in READ_ONLY_GIT}
    return rules


def _set_up(settings: RunSettings, allowance: ReadAllowance) -> dict[str, File]:
    """Return the user's and the project's instructions and skills."""
    user = UserSource(allowance)
    users_folder = Path.home() / _FOLDER
    texts = instructions.read_existing(user, users_folder, _INSTRUCTION_NAMES[:1])
    project = ProjectSource(settings, allowance) if settings.project else None
    found = []
    if project:
        for folder in project.levels:
            texts += instructions.read_existing(project, folder, _INSTRUCTION_NAMES)[:1]
        for top in (".opencode/skills", *_SKILL_FOLDERS):
            found += skills.find(project, project.folder / top)
        for top in (f"{_FOLDER}/skills", *_SKILL_FOLDERS):
            found += skills.find(user, Path.home() / top)
    content = instructions.build_file([instructions.block(text) for text in texts], project, settings)
    return skills.copy_all(found, f"{_FOLDER}/skills") | {f"{_FOLDER}/AGENTS.md": File(content)}
