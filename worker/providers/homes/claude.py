"""Claude Code's private home. It is started with the user's settings as its only source."""

import fnmatch
import json
import re
from contextlib import suppress
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import front_matter, instructions, settings, skills
from worker.providers.homes.sources import ProjectSource, SetupFile, SetupSource, UserSource

FOLDER_VARIABLE = "CLAUDE_CONFIG_DIR"

_INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
# Claude reads these in a project that has none of its own.
_OTHER_INSTRUCTIONS = ("AGENTS.md", ".claude/AGENTS.md")
_SUBAGENT_KEYS = frozenset({"name", "description", "tools", "disallowedTools", "model", "effort", "maxTurns", "skills"})
_ENDPOINT_VARIABLE = re.compile(r"ANTHROPIC_BASE_URL|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)")
_ANTHROPICS_MODEL = re.compile(r"([a-z]+|claude-[a-z0-9-]+)(\[\w+\])?")
# One pattern of a list in any of YAML's spellings. A comma inside braces does not end it.
_PATTERN = re.compile(r"""#.*|"([^"\n]+)"|'([^'\n]+)'|((?:\{[^{}\s]*\}|[^\s,\[\]"'])+)""")


class _ModelSettings(Struct, rename="camel", omit_defaults=True):
    effort_level: str | None = None


class _Settings(Struct, rename="camel", omit_defaults=True):
    model: str | None = None
    effort_level: str | None = None
    model_settings: dict[str, _ModelSettings] = {}
    always_thinking_enabled: bool | None = None
    language: str | None = None
    skill_overrides: dict[str, object] = {}
    env: dict[str, object] = {}


class _Account(Struct, rename="camel"):
    """What a login to the Console, rather than a subscription, leaves in `.claude.json`."""

    primary_api_key: str


def files(setting: RunSettings, users_variables: dict[str, str], allowance: Allowance) -> dict[str, File]:
    moved_to = users_variables.get(FOLDER_VARIABLE)
    users_folder = Path(moved_to) if moved_to else Path.home() / ".claude"
    user = UserSource(allowance)
    project = ProjectSource(setting, allowance) if setting.project else None
    below = project.folders_below({".claude", *_INSTRUCTIONS, *_OTHER_INSTRUCTIONS}) if project else []

    rules = _Rules()
    rules.add_users(user, users_folder, setting)
    if project:
        rules.add_projects(project, below)
    found = {
        ".claude/settings.json": _settings(users_folder / "settings.json", setting, users_variables),
        ".claude/CLAUDE.md": File(instructions.joined(rules.always, project, setting)),
        **{f".claude/rules/{number}.md": rule for number, rule in enumerate(rules.conditional)},
    }
    with suppress(OSError, ValueError):
        account_file = Path(moved_to or Path.home(), ".claude.json")
        found[".claude.json"] = File(msgspec.json.encode(msgspec.json.decode(account_file.read_bytes(), type=_Account)))
    if project:
        folders = [(project, folder / ".claude") for folder in (*reversed(project.levels), *below)]
        # As outside, the project's subagent wins over the user's of the same name, and the user's skill over the
        # project's.
        found |= _definitions([*folders, (user, users_folder)], "agents", _SUBAGENT_KEYS)
        found |= _definitions([(user, users_folder), *folders], "commands", skills.KEYS)
        places: list[tuple[SetupSource, PurePath]] = [(user, users_folder), *folders]
        every_skill = (skill for source, folder in places for skill in skills.find(source, folder / "skills"))
        found |= skills.copies(every_skill, ".claude/skills")
    return found


def _settings(path: Path, setting: RunSettings, users_variables: dict[str, str]) -> File:
    """Claude ignores the whole of a file that has one value it does not know, so few of the user's are passed on."""
    users = settings.load(path, settings.from_json, _Settings)
    model = str(users.env.get("ANTHROPIC_MODEL") or users.model or "")
    has_other_endpoint = any(_ENDPOINT_VARIABLE.fullmatch(name) for name in users.env.keys() - users_variables.keys())
    if has_other_endpoint and not _ANTHROPICS_MODEL.fullmatch(model):
        model = ""
    switched_off = {name: state for name, state in users.skill_overrides.items() if state == "off"}
    chosen = msgspec.structs.replace(users, model=model or None, skill_overrides=switched_off, env={})
    restrictions: dict[str, object] = {"disableAllHooks": True}
    if setting.reads_only:
        restrictions |= {
            "disableSkillShellExecution": True,
            # Those that come with Claude are for changing things, and their list would be paid for in every call.
            "disableBundledSkills": True,
            "permissions": {"blockReadsOutsideWorkingDirectories": True},
        }
    return File(json.dumps(msgspec.to_builtins(chosen) | restrictions).encode())


def _definitions(places: list[tuple[SetupSource, PurePath]], kind: str, keys: frozenset[str]) -> dict[str, File]:
    """Subagents or commands. Of two with one name, the first is taken."""
    found: dict[str, File] = {}
    for source, folder in places:
        for path in source.walk(folder / kind, ".md"):
            name = f".claude/{path.relative_to(folder)}"
            if name not in found and (text := source.text(path)):
                found[name] = File(front_matter.keeping(keys, text.content))
    return found


class _Rules:
    """Instructions and rules. What applies only to some files becomes a rule with `paths`, which Claude loads late."""

    def __init__(self) -> None:
        self.always: list[str] = []
        self.conditional: list[File] = []
        self._seen: set[Path] = set()

    def add_users(self, user: UserSource, users_folder: Path, setting: RunSettings) -> None:
        for text in instructions.existing(user, users_folder, ["CLAUDE.md"]):
            self._add(user, text, None)
        for text, patterns in _rules_in(user, users_folder):
            self._add(user, text, patterns or None)
        for folder in _users_folders_above(setting.project.checkout) if setting.project else ():
            for text in instructions.existing(user, folder, ("CLAUDE.md", "CLAUDE.local.md")):
                self._add(user, text, None)

    def add_projects(self, project: ProjectSource, below: list[PurePath]) -> None:
        has_own = any(project.is_there(folder / name) for folder in project.levels for name in _INSTRUCTIONS)
        names = _INSTRUCTIONS if has_own else (*_INSTRUCTIONS, *_OTHER_INSTRUCTIONS)
        for folder in (*project.levels, *below):
            everything = None if folder in project.levels else rebased(["**"], folder, project.folder)
            for text in instructions.existing(project, folder, names):
                self._add(project, text, everything)
            for text, patterns in _rules_in(project, folder / ".claude"):
                self._add(project, text, rebased(patterns, folder, project.folder) if patterns else everything)

    def _add(self, source: SetupSource, text: SetupFile, patterns: list[str] | None) -> None:
        """With no patterns at all, it applies always."""
        if patterns is None:
            self.always += map(instructions.block, instructions.with_imports(source, text, self._seen))
        elif patterns:
            blocks = map(instructions.block, instructions.with_imports(source, text, set(self._seen)))
            rule = f"---\npaths: {json.dumps(patterns, ensure_ascii=False)}\n---\n" + "\n\n".join(blocks)
            self.conditional.append(File(rule.encode(errors="replace")))


def _rules_in(source: SetupSource, folder: PurePath) -> list[tuple[SetupFile, list[str]]]:
    """Each rule without its front matter, and the patterns of the files that it is for."""
    rules = []
    for text in filter(None, map(source.text, source.walk(folder / "rules", ".md"))):
        fields, body = front_matter.split(text.content)
        words = ("".join(groups) for groups in _PATTERN.findall(fields.get("paths", "")))
        rules.append((text._replace(content=body), [word for word in words if word not in ("", "-")]))
    return rules


def rebased(patterns: list[str], home: PurePath, current: PurePath) -> list[str]:
    """A project's rule names paths from its own folder, `home`, and a user's rule from the current one."""
    patterns = [pattern.removeprefix("./") for pattern in patterns]
    if home != current and home.is_relative_to(current):
        prefix = re.sub(r"[^\w/.@+-]|---", lambda match: "?" * len(match[0]), str(home.relative_to(current)))
        return [f"{prefix}/{each.lstrip('/')}" if "/" in each[:-1] else f"{prefix}/**/{each}" for each in patterns]
    found = []
    for pattern in patterns:
        # As in a .gitignore, a pattern with no slash applies at any depth.
        parts = pattern.strip("/").split("/") if "/" in pattern[:-1] else ["**", pattern]
        for name in current.relative_to(home).parts:
            if not parts or parts[0] == "**":
                break
            if "{" not in parts[0] and not fnmatch.fnmatchcase(name, parts[0]):
                parts = [""]
                break
            del parts[0]
        if parts != [""]:
            found.append("/".join(parts) or "**")
    return found


def _users_folders_above(checkout: Path) -> list[Path]:
    """From the home folder down to the project, or to a repository around it, whose files are not the user's own."""
    folders = []
    for folder in reversed(checkout.parents):
        if folder.is_relative_to(Path.home()):
            if folder != Path.home() and (folder / ".git").exists():
                break
            folders.append(folder)
    return folders
