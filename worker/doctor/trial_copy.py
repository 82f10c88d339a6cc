"""Finding out, for `doctor`, what a confined agent would lack in a repository. It looks inside a real copy."""

import os
import re
import shutil
from pathlib import Path

from shared.base import paths, text
from shared.git.commands import Git
from shared.installation.provider_checks import Shortfall
from shared.tasks import repository_settings
from shared.tasks.spec import RepositorySettings
from worker.base.failure import Failure
from worker.copies import dependencies, repository
from worker.copies.copy import Copy, Host
from worker.copies.source_repository import SourceRepository
from worker.run.workplaces import Workplace

# A file at the top of a project, and the command that shows that its tool starts.
_TOOLS = {
    "package.json": ("node", "--version"),
    "package-lock.json": ("npm", "--version"),
    "pnpm-lock.yaml": ("pnpm", "--version"),
    "yarn.lock": ("yarn", "--version"),
    "uv.lock": ("uv", "--version"),
    "poetry.lock": ("poetry", "run", "python", "--version"),
    "Cargo.toml": ("cargo", "--version"),
    "go.mod": ("go", "version"),
    "Gemfile": ("bundle", "--version"),
    "pom.xml": ("mvn", "--version"),
    "Makefile": ("make", "--version"),
}
# What editors, coverage tools and test runners leave behind.
_LEFTOVERS = re.compile(r"\.(DS_Store|idea|vscode|claude|coverage|tox|nox|eslintcache)|htmlcov|coverage|.*\.(log|swp)")
_NAMES_LISTED = 8
_BY_SETUP = f"Name a `setup` command in {repository_settings.SETTINGS_FILE}"


class TrialCopy(Workplace):
    """What a worktree from HEAD would be, made without touching the repository."""

    async def prepare(self, host: Host) -> None:
        git = await Git.around(self.spec.folder)
        source = await SourceRepository.of(git)
        if (commit := await source.commit_named(None)) is None:
            raise Failure("worktree_failed", "The repository has no commit yet.")
        settings, _ = await repository_settings.read(git)
        copy = Copy(git.root, self.scratch.copies / "0", host, is_writable=True)
        self.copies, self.folder = [copy], str(copy.place)
        checkout = await repository.check_out(copy, source, repository.make(copy, source, "", commit, None), commit)
        for path in await dependencies.find(git):
            await dependencies.borrow(copy, path)

        self._found: list[Shortfall] = []
        self._note("These submodules are not initialised", checkout.empty, "Run `git submodule update --init`.")
        filtered = sorted(await source.git.filtered(await git.names("ls-files", "-z")))
        self._note("These need a git filter, so they stay as committed", filtered, "Change them yourself.")
        await self._note_absent(source.git, copy, settings)

    @property
    def shortfalls(self) -> list[Shortfall]:
        fix = f"{_BY_SETUP} that installs it, as an editable install or a link if it is the project itself."
        notes = (note for note in self.copies[0].notes if note != dependencies.UV_ADVICE)
        return [*(Shortfall(note, fix) for note in notes), *self._found]

    def tool_commands(self) -> list[tuple[str, ...]]:
        copy = self.copies[0]
        interpreters = [f"{path}/bin/python" for path in copy.excluded if dependencies.is_environment(copy.root / path)]
        named = [command for marker, command in _TOOLS.items() if (copy.tree / marker).exists()]
        return [("git", "status", "--short"), *named, *((f"./{python}", "-c", "print()") for python in interpreters)]

    def note_tool(self, command: tuple[str, ...], failure: Failure, search_path: str) -> None:
        if "/" not in command[0] and shutil.which(command[0], path=search_path) is None:
            fix = "Install it, then start the worker from a shell in which it works."
            self._found.append(Shortfall(f"{command[0]} is not on the worker's PATH.", fix))
        else:
            fix = "Add the folders that it needs to sandbox_paths in config.toml."
            self._found.append(Shortfall(f"`{' '.join(command)}` fails in the sandbox: {failure.message}", fix))

    async def _note_absent(self, git: Git, copy: Copy, settings: RepositorySettings) -> None:
        given = {*copy.excluded, *settings.borrow, *settings.included}
        status = await git.names(
            "status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "--ignore-submodules=all"
        )
        untracked = {entry[3:].rstrip("/"): entry[:2] for entry in status if entry.startswith(("??", "!!"))}
        absent = [path for path in untracked if not (paths.is_under(path, given) or dependencies.is_cache(path))]
        secrets = [path for path in absent if paths.hidden_part(path)]
        self._note(
            "These may be secrets, and are absent",
            secrets,
            f"Name any that the tests need in {repository_settings.INCLUDE_FILE}.",
        )
        if settings.setup is not None:
            return
        ignored = [
            path
            for path in absent
            if untracked[path] == "!!" and path not in secrets and not _is_unneeded(copy.root / path)
        ]
        self._note(
            "These are ignored, and absent",
            ignored,
            f"{_BY_SETUP} that builds any that the tests need. What is not built from the sources can be listed under "
            "`borrow` instead.",
        )
        names = {Path(path).name for path in copy.excluded}
        if (copy.tree / "package.json").exists() and names.isdisjoint(("node_modules", ".pnp.cjs")):
            self._found.append(Shortfall("There is no node_modules to borrow.", f"Install it. {_BY_SETUP} otherwise."))
        has_environment = any(dependencies.is_environment(copy.root / path) for path in copy.excluded)
        if (copy.tree / "uv.lock").exists() and not has_environment:
            self._found.append(
                Shortfall("There is no virtual environment to borrow.", f"Run `uv sync`. {_BY_SETUP} otherwise.")
            )

    def _note(self, what: str, names: list[str], fix: str) -> None:
        if names:
            self._found.append(Shortfall(f"{what}: {', '.join(text.first_of(names, _NAMES_LISTED))}.", fix))


def _is_unneeded(path: Path) -> bool:
    """A folder with the tag, such as cargo's `target`, is one that its tool makes again."""
    return _LEFTOVERS.fullmatch(path.name) is not None or os.path.lexists(path / "CACHEDIR.TAG")
