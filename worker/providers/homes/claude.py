"""Claude Code's private home. Claude is started with the user's settings as its only source of settings."""

import fnmatch
import json
import re
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import front_matter, instructions, settings, skills
from worker.providers.homes.sources import ProjectSource, SetupFile, SetupSource, UserSource

FOLDER_VARIABLE = "CLAUDE_CONFIG_DIR"

_INSTRUCTIONS = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
# Claude reads these files in a project that has none of the files above.
_OTHER_INSTRUCTIONS = ("AGENTS.md", ".claude/AGENTS.md")
_SUBAGENT_KEYS = frozenset({"name", "description", "tools", "disallowedTools", "model", "effort", "maxTurns", "skills"})
# This matches one glob of a list, in any of YAML's spellings. A comma inside braces does not end a glob.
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


def files(run_settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance) -> dict[str, File]:
    moved_to = users_variables.get(FOLDER_VARIABLE)
    users_folder = Path(moved_to) if moved_to else Path.home() / ".claude"
    user = UserSource(allowance)
    project = ProjectSource(run_settings, allowance) if run_settings.project else None
    subfolders = project.folders_below({".claude", *_INSTRUCTIONS, *_OTHER_INSTRUCTIONS}) if project else []

    rules = _Rules()
    rules.add_from_user(user, users_folder, run_settings)
    if project:
        rules.add_from_project(project, subfolders)
    home_files = {
        ".claude/settings.json": _build_settings(users_folder / "settings.json", run_settings),
        ".claude/CLAUDE.md": File(instructions.build_file(rules.always, project, run_settings)),
        **{f".claude/rules/{number}.md": rule for number, rule in enumerate(rules.conditional)},
    }
    if project:
        folders = [(project, folder / ".claude") for folder in (*reversed(project.levels), *subfolders)]
        # As outside Solar, a project's subagent wins over the user's of the same name, and the user's command or skill
        # wins over the project's.
        project_first: list[tuple[SetupSource, PurePath]] = [*folders, (user, users_folder)]
        user_first: list[tuple[SetupSource, PurePath]] = [(user, users_folder), *folders]
        home_files |= _copy_definitions(project_first, "agents", _SUBAGENT_KEYS)
        home_files |= _copy_definitions(user_first, "commands", skills.KEYS)
        every_skill = (skill for source, folder in user_first for skill in skills.find(source, folder / "skills"))
        home_files |= skills.copy_all(every_skill, ".claude/skills")
    return home_files


def _build_settings(path: Path, run_settings: RunSettings) -> File:
    """Build `settings.json`. Few of the user's keys are kept, since one unknown value makes Claude ignore the file."""
    user_settings = settings.load(path, settings.from_json, _Settings)
    switched_off = {name: state for name, state in user_settings.skill_overrides.items() if state == "off"}
    chosen = msgspec.structs.replace(user_settings, skill_overrides=switched_off)
    restrictions: dict[str, object] = {"disableAllHooks": True}
    if run_settings.reads_only:
        restrictions |= {
            "disableSkillShellExecution": True,
            # Claude's bundled skills are for changing things, and their list would be paid for in every call.
            "disableBundledSkills": True,
            "permissions": {"blockReadsOutsideWorkingDirectories": True},
        }
    return File(json.dumps(msgspec.to_builtins(chosen) | restrictions).encode())


def _copy_definitions(places: list[tuple[SetupSource, PurePath]], kind: str, keys: frozenset[str]) -> dict[str, File]:
    """Return the files of the subagents or of the commands. Of two with one name, the first is taken."""
    home_files: dict[str, File] = {}
    for source, folder in places:
        for path in source.walk(folder / kind, ".md"):
            name = f".claude/{path.relative_to(folder)}"
            if name in home_files:
                continue
            text = source.text(path)
            if text:
                home_files[name] = File(front_matter.keep_only(keys, text.content))
    return home_files


class _Rules:
    """Collects instructions and rules.

    Whatever applies only to some files becomes a rule with `paths`, which Claude loads when it works on such a file.
    """

    def __init__(self) -> None:
        self.always: list[str] = []
        self.conditional: list[File] = []
        self._seen: set[Path] = set()

    def add_from_user(self, user: UserSource, users_folder: Path, run_settings: RunSettings) -> None:
        for text in instructions.read_existing(user, users_folder, ["CLAUDE.md"]):
            self._add(user, text, None)
        for text, patterns in _rules_in(user, users_folder):
            self._add(user, text, patterns or None)
        if not run_settings.project:
            return
        for folder in _users_folders_above(run_settings.project.checkout):
            for text in instructions.read_existing(user, folder, ("CLAUDE.md", "CLAUDE.local.md")):
                self._add(user, text, None)

    def add_from_project(self, project: ProjectSource, subfolders: list[PurePath]) -> None:
        has_own = any(project.exists(folder / name) for folder in project.levels for name in _INSTRUCTIONS)
        names = _INSTRUCTIONS if has_own else (*_INSTRUCTIONS, *_OTHER_INSTRUCTIONS)
        for folder in (*project.levels, *subfolders):
            whole_folder = None if folder in project.levels else rebase_patterns(["**"], folder, project.folder)
            for text in instructions.read_existing(project, folder, names):
                self._add(project, text, whole_folder)
            for text, patterns in _rules_in(project, folder / ".claude"):
                self._add(
                    project, text, rebase_patterns(patterns, folder, project.folder) if patterns else whole_folder
                )

    def _add(self, source: SetupSource, text: SetupFile, patterns: list[str] | None) -> None:
        """Add a file with its imports. It always applies if `patterns` is None, and never if the list is empty."""
        if patterns is None:
            self.always += map(instructions.block, instructions.with_imports(source, text, self._seen))
        elif patterns:
            blocks = map(instructions.block, instructions.with_imports(source, text, set(self._seen)))
            rule = f"---\npaths: {json.dumps(patterns, ensure_ascii=False)}\n---\n" + "\n\n".join(blocks)
            self.conditional.append(File(rule.encode(errors="replace")))


def _rules_in(source: SetupSource, folder: PurePath) -> list[tuple[SetupFile, list[str]]]:
    """Return each rule without its front matter, with the patterns of the files that it applies to."""
    rules = []
    for text in filter(None, map(source.text, source.walk(folder / "rules", ".md"))):
        fields, body = front_matter.split(text.content)
        words = ("".join(groups) for groups in _PATTERN.findall(fields.get("paths", "")))
        rules.append((text._replace(content=body), [word for word in words if word not in ("", "-")]))
    return rules


def rebase_patterns(patterns: list[str], origin: PurePath, current: PurePath) -> list[str]:
    """Rewrite patterns that are relative to `origin` so that they are relative to `current`.

    A project's rule names paths from its own folder. In the private home it becomes a user's rule, which names them
    from the current folder. Patterns that can match nothing under the current folder are dropped.
    """
    patterns = [pattern.removeprefix("./") for pattern in patterns]
    if origin != current and origin.is_relative_to(current):
        # A character that could have a meaning in a glob or in front matter is replaced by a wildcard.
        prefix = re.sub(r"[^\w/.@+-]|---", lambda match: "?" * len(match[0]), str(origin.relative_to(current)))
        return [_add_prefix(pattern, prefix) for pattern in patterns]
    stripped = (_strip_folders(pattern, current.relative_to(origin).parts) for pattern in patterns)
    return [pattern for pattern in stripped if pattern is not None]


def _is_anchored(pattern: str) -> bool:
    """Return whether a pattern has a slash before its end. As in a .gitignore, any other applies at every depth."""
    return "/" in pattern[:-1]


def _add_prefix(pattern: str, prefix: str) -> str:
    return f"{prefix}/{pattern.lstrip('/')}" if _is_anchored(pattern) else f"{prefix}/**/{pattern}"


def _strip_folders(pattern: str, folder_names: tuple[str, ...]) -> str | None:
    """Return the pattern as seen from inside these nested folders, or None if it matches nothing there."""
    parts = pattern.strip("/").split("/") if _is_anchored(pattern) else ["**", pattern]
    for name in folder_names:
        if not parts or parts[0] == "**":
            break
        if "{" not in parts[0] and not fnmatch.fnmatchcase(name, parts[0]):
            return None
        del parts[0]
    if parts == [""]:
        return None
    return "/".join(parts) or "**"


def _users_folders_above(checkout: Path) -> list[Path]:
    """Return the folders above the project, from the user's home folder down.

    The list ends before any repository that surrounds the project, since its files are not the user's own.
    """
    folders = []
    for folder in reversed(checkout.parents):
        if folder.is_relative_to(Path.home()):
            if folder != Path.home() and (folder / ".git").exists():
                break
            folders.append(folder)
    return folders
