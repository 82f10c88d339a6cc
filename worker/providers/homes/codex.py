"""Codex's private home. The project is marked untrusted, so Codex takes nothing from it but its skills."""

from contextlib import suppress
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.home_files import Allowance, File
from worker.providers.homes import instructions, settings, skills
from worker.providers.homes.sources import CopySource, ProjectSource, SetupFile, SetupSource, UserSource

FOLDER_VARIABLE = "CODEX_HOME"

_START_FOLDER = ".codex/start"
# Of the names in one folder, only the first that exists counts.
_INSTRUCTIONS = ("AGENTS.override.md", "AGENTS.md")
_SKILL_FOLDERS = (".agents/skills", ".codex/skills")


class _SkillChoice(Struct, omit_defaults=True):
    enabled: bool
    path: str | None = None
    name: str | None = None


class _Skills(Struct):
    config: list[_SkillChoice] = []


class _Model(Struct, omit_defaults=True):
    model: str | None = None
    model_reasoning_effort: str | None = None
    model_reasoning_summary: str | None = None
    model_verbosity: str | None = None
    developer_instructions: str | None = None


class _Config(_Model, omit_defaults=True):
    model_provider: str | None = None
    project_doc_fallback_filenames: list[str] = []
    skills: _Skills = msgspec.field(default_factory=_Skills)


class _Subagent(_Model, kw_only=True, omit_defaults=True):
    """Its file may hold any key of a config, such as an MCP server. These are all that is passed on."""

    name: str
    description: str


def start_folder(setting: RunSettings) -> str:
    """Codex stops at a project's config that is not a text file, even in a project that it does not trust."""
    if setting.project:
        copy = CopySource(setting)
        for name in (folder / ".codex/config.toml" for folder in copy.levels):
            if copy.is_there(name) and copy.strict_text(name) is None:
                return f"{setting.home}/{_START_FOLDER}"
    return setting.folder


def files(setting: RunSettings, users_variables: dict[str, str], allowance: Allowance) -> dict[str, File]:
    users_folder = Path(users_variables.get(FOLDER_VARIABLE) or Path.home() / ".codex")
    config = settings.load(users_folder / "config.toml", settings.from_toml, _Config)
    user = UserSource(allowance)
    project = ProjectSource(setting, allowance) if setting.project else None

    blocks = [instructions.block(text) for text in _instructions_in(user, users_folder, _INSTRUCTIONS)]
    found = {f"{_START_FOLDER}/.keep": File(b"")}
    if project:
        blocks += _projects_blocks(project, (*_INSTRUCTIONS, *config.project_doc_fallback_filenames))
        found |= _subagents(user, users_folder)
        for folder in project.levels:
            found |= _subagents(project, folder / ".codex")
        found |= skills.copies(skills.find(user, users_folder / "skills"), ".codex/skills")
        found |= skills.copies(skills.find(user, Path.home() / ".agents/skills"), ".agents/skills")
        projects = _skills_in(project)
        if project.is_reviewed:
            config.skills.config += _commits_skills_off(setting)
        elif not setting.starts_elsewhere:
            projects = [skill for skill in projects if not project.is_in_copy(skill.folder / skills.MANIFEST)]
        found |= skills.copies(projects, ".codex/skills/from-the-project")
    found[".codex/AGENTS.md"] = File(instructions.joined(blocks, project, setting))
    found[".codex/config.toml"] = _config(config, setting)
    return found


def _config(users: _Config, setting: RunSettings) -> File:
    chosen = msgspec.to_builtins(users)
    chosen.pop("project_doc_fallback_filenames", None)
    # Only the owner's arguments can name another provider, and that one's models mean nothing to OpenAI.
    provider = chosen.pop("model_provider", "openai")
    if provider != "openai" and not any(provider in argument for argument in setting.owners_arguments):
        chosen.pop("model", None)
    folders = (setting.folder, setting.project.root) if setting.project else (setting.folder,)
    return _toml(chosen | {"projects": {folder: {"trust_level": "untrusted"} for folder in folders}})


def _instructions_in(source: SetupSource, folder: PurePath, names: tuple[str, ...]) -> list[SetupFile]:
    return instructions.existing(source, folder, (name for name in names if "/" not in name))[:1]


def _projects_blocks(project: ProjectSource, names: tuple[str, ...]) -> list[str]:
    texts = (text for folder in project.levels for text in _instructions_in(project, folder, names))
    blocks = [instructions.block(text) for text in texts]
    if project.is_reviewed:
        # Codex leaves it to its model to look for those of a subfolder, and a reviewer would find the commit's.
        below = {folder: _instructions_in(project, folder, names) for folder in project.folders_below(set(names))}
        blocks += instructions.nested_blocks(project, below)
    return blocks


def _subagents(source: SetupSource, folder: PurePath) -> dict[str, File]:
    found = {}
    for text in filter(None, map(source.text, source.walk(folder / "agents", ".toml"))):
        # Codex too passes over one that it cannot read.
        with suppress(ValueError):
            subagent = settings.from_toml(text.content, _Subagent)
            found[f".codex/agents/{text.name.name}"] = _toml(msgspec.to_builtins(subagent))
    return found


def _skills_in(project: ProjectSource) -> list[skills.SkillFolder]:
    tops = (folder / name for folder in reversed(project.levels) for name in _SKILL_FOLDERS)
    return [skill for top in tops for skill in skills.find(project, top)]


def _commits_skills_off(setting: RunSettings) -> list[_SkillChoice]:
    """No setting keeps Codex from a project's skills, so each is switched off by its path."""
    assert setting.project is not None
    copy = CopySource(setting)
    tops = (folder / name for folder in copy.levels for name in _SKILL_FOLDERS)
    manifests = [path for top in tops for path in copy.walk(top, skills.MANIFEST)]
    if copy.allowance.left_out:
        raise Failure("review_input_too_large", "The commit has too many files among its skills. Use another provider.")
    return [_SkillChoice(enabled=False, path=f"{setting.project.root}/{path}") for path in manifests]


def _toml(values: dict[str, object]) -> File:
    import tomlkit

    return File(tomlkit.dumps(values).encode(errors="replace"))
