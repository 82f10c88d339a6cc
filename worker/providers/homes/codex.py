"""Codex's private home. The project is marked untrusted, so Codex takes nothing from it but its skills."""

from contextlib import suppress
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.home_files import File, ReadAllowance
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
    project_doc_fallback_filenames: list[str] = []
    skills: _Skills = msgspec.field(default_factory=_Skills)


class _Subagent(_Model, kw_only=True, omit_defaults=True):
    """The keys of a subagent that are passed on. Its file may hold any config key, such as an MCP server."""

    name: str
    description: str


def start_folder(run_settings: RunSettings) -> str:
    """Return the task's folder, or a folder in the private home if the project has a config that is not a text file.

    Such a config stops Codex, even in a project that it does not trust.
    """
    if run_settings.project:
        copy = CopySource(run_settings)
        for name in (folder / ".codex/config.toml" for folder in copy.levels):
            if copy.exists(name) and copy.strict_text(name) is None:
                return f"{run_settings.home}/{_START_FOLDER}"
    return run_settings.folder


def files(run_settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance) -> dict[str, File]:
    users_folder = Path(users_variables.get(FOLDER_VARIABLE) or Path.home() / ".codex")
    config = settings.load(users_folder / "config.toml", settings.from_toml, _Config)
    user = UserSource(allowance)
    project = ProjectSource(run_settings, allowance) if run_settings.project else None

    blocks = [instructions.block(text) for text in _instructions_in(user, users_folder, _INSTRUCTIONS)]
    home_files = {f"{_START_FOLDER}/.keep": File(b"")}
    if project:
        blocks += _project_blocks(project, (*_INSTRUCTIONS, *config.project_doc_fallback_filenames))
        home_files |= _subagents(user, users_folder)
        for folder in project.levels:
            home_files |= _subagents(project, folder / ".codex")
        home_files |= skills.copy_all(skills.find(user, users_folder / "skills"), ".codex/skills")
        home_files |= skills.copy_all(skills.find(user, Path.home() / ".agents/skills"), ".agents/skills")
        project_skills = _skills_in(project)
        if project.is_reviewed:
            config.skills.config += _disable_commit_skills(run_settings)
        elif not run_settings.starts_elsewhere:
            project_skills = [
                skill for skill in project_skills if not project.is_in_copy(skill.folder / skills.MANIFEST)
            ]
        home_files |= skills.copy_all(project_skills, ".codex/skills/from-the-project")
    home_files[".codex/AGENTS.md"] = File(instructions.build_file(blocks, project, run_settings))
    home_files[".codex/config.toml"] = _build_config(config, run_settings)
    return home_files


def _build_config(user_config: _Config, run_settings: RunSettings) -> File:
    chosen = msgspec.to_builtins(user_config)
    chosen.pop("project_doc_fallback_filenames", None)
    folders = (run_settings.folder, run_settings.project.root) if run_settings.project else (run_settings.folder,)
    return _toml_file(chosen | {"projects": {folder: {"trust_level": "untrusted"} for folder in folders}})


def _instructions_in(source: SetupSource, folder: PurePath, names: tuple[str, ...]) -> list[SetupFile]:
    plain_names = (name for name in names if "/" not in name)
    return instructions.read_existing(source, folder, plain_names)[:1]


def _project_blocks(project: ProjectSource, names: tuple[str, ...]) -> list[str]:
    texts = (text for folder in project.levels for text in _instructions_in(project, folder, names))
    blocks = [instructions.block(text) for text in texts]
    if project.is_reviewed:
        # Codex leaves it to its model to look for a subfolder's instructions, and a reviewer would find the commit's.
        by_subfolder = {
            folder: _instructions_in(project, folder, names) for folder in project.folders_below(set(names))
        }
        blocks += instructions.nested_blocks(project, by_subfolder)
    return blocks


def _subagents(source: SetupSource, folder: PurePath) -> dict[str, File]:
    home_files = {}
    for text in filter(None, map(source.text, source.walk(folder / "agents", ".toml"))):
        # A subagent that cannot be parsed is skipped, as Codex itself would skip it.
        with suppress(ValueError):
            subagent = settings.from_toml(text.content, _Subagent)
            home_files[f".codex/agents/{text.name.name}"] = _toml_file(msgspec.to_builtins(subagent))
    return home_files


def _skills_in(project: ProjectSource) -> list[skills.SkillFolder]:
    tops = (folder / name for folder in reversed(project.levels) for name in _SKILL_FOLDERS)
    return [skill for top in tops for skill in skills.find(project, top)]


def _disable_commit_skills(run_settings: RunSettings) -> list[_SkillChoice]:
    """Return settings that switch off each of the commit's skills by path, since none switches them all off."""
    assert run_settings.project is not None
    copy = CopySource(run_settings)
    tops = (folder / name for folder in copy.levels for name in _SKILL_FOLDERS)
    manifests = [path for top in tops for path in copy.walk(top, skills.MANIFEST)]
    if copy.allowance.left_out:
        raise Failure("review_input_too_large", "The commit has too many files among its skills. Use another provider.")
    return [_SkillChoice(enabled=False, path=f"{run_settings.project.root}/{path}") for path in manifests]


def _toml_file(values: dict[str, object]) -> File:
    import tomlkit

    return File(tomlkit.dumps(values).encode(errors="replace"))
