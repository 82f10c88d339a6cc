"""Finding out, for `doctor`, what a confined agent would lack in a repository. It looks inside a real copy."""

import os
import re
import shutil
from pathlib import Path

from shared.base import paths, text
from shared.git.commands import Git
from shared.installation.invocation import solar
from shared.installation.provider_checks import Shortfall
from shared.tasks import repository_settings
from shared.tasks.spec import RepositorySettings
from worker.base.failure import Failure
from worker.copies import dependencies, repository
from worker.copies.copy import Confinement, Copy
from worker.copies.source_repository import SourceRepository
from worker.run.workplaces import Workplace

# Each file at the top of a project implies a tool. The command shows whether that tool starts.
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
# A package.json with this in it has dependencies or workspaces.
_NAMES_PACKAGES = re.compile(rb'[dD]ependencies"\s*:\s*{\s*"|"workspaces"')
_NAMES_LISTED = 8
_SETUP_ADVICE = f"Name a `setup` command in {repository_settings.SETTINGS_FILE}"


class TrialCopy(Workplace):
    """A copy like the one that a worktree task would get from HEAD, made without changing the user's repository."""

    async def prepare(self, confinement: Confinement) -> None:
        git = await Git.discover(self.spec.folder)
        source = await SourceRepository.read(git)
        commit = await source.commit_named(None)
        if commit is None:
            raise Failure("worktree_failed", "The repository has no commit yet.")
        settings = await repository_settings.read(git)
        copy = Copy(git.root, self.scratch.copies / "0", confinement, is_writable=True)
        self.copies = [copy]
        self.folder = str(copy.place)
        private = repository.make(copy, source, "", commit, None)
        checkout = await repository.check_out(copy, source, private, commit)
        for path in await dependencies.find(git):
            await dependencies.borrow(copy, path)

        self._shortfalls: list[Shortfall] = []
        self._report("These submodules are not initialised", checkout.empty, "Run `git submodule update --init`.")
        filtered = sorted(await source.git.filtered(await git.names("ls-files", "-z")))
        self._report("These need a git filter, so they stay as committed", filtered, "Change them yourself.")
        if settings.check is None:
            fix = f"Run `{solar()} init`. It finds the project's test command, which Solar then runs after each task."
            self._shortfalls.append(Shortfall("It has no check, so work in it ends unchecked.", fix))
        await self._report_absent(source.git, copy, settings)

    @property
    def shortfalls(self) -> list[Shortfall]:
        fix = f"{_SETUP_ADVICE} that installs it, as an editable install or a link if it is the project itself."
        notes = (note for note in self.copies[0].notes if note != dependencies.UV_ADVICE)
        return [*(Shortfall(note, fix) for note in notes), *self._shortfalls]

    def tool_commands(self) -> list[tuple[str, ...]]:
        """Return the commands that show whether the project's tools start in the sandbox."""
        copy = self.copies[0]
        commands: list[tuple[str, ...]] = [("git", "status", "--short")]
        commands += [command for marker, command in _TOOLS.items() if (copy.tree / marker).exists()]
        environments = [path for path in copy.excluded if dependencies.is_environment(copy.root / path)]
        commands += [(f"./{path}/bin/python", "-c", "print()") for path in environments]
        return commands

    def report_failed_tool(self, command: tuple[str, ...], failure: Failure, search_path: str) -> None:
        if "/" not in command[0] and shutil.which(command[0], path=search_path) is None:
            fix = "Install it, then start the worker from a shell in which it works."
            self._shortfalls.append(Shortfall(f"{command[0]} is not on the worker's PATH.", fix))
        else:
            fix = "Add the folders that it needs to sandbox_paths in config.toml."
            self._shortfalls.append(Shortfall(f"`{' '.join(command)}` fails in the sandbox: {failure.message}", fix))

    async def _report_absent(self, git: Git, copy: Copy, settings: RepositorySettings) -> None:
        """Report the untracked files that the copy lacks and that the project's tests may need."""
        provided = {*copy.excluded, *settings.borrow, *settings.included}
        status = await git.names(
            "status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "--ignore-submodules=all"
        )
        untracked = {entry[3:].rstrip("/"): entry[:2] for entry in status if entry.startswith(("??", "!!"))}
        absent = [path for path in untracked if not (paths.is_under(path, provided) or dependencies.is_cache(path))]
        secrets = [path for path in absent if paths.hidden_part(path)]
        self._report(
            "These may be secrets, and are absent",
            secrets,
            f"Name any that the tests need in {repository_settings.INCLUDE_FILE}.",
        )
        if settings.setup is not None:
            return
        ignored = [path for path in absent if untracked[path] == "!!" and path not in secrets]
        maybe_needed = [path for path in ignored if not _is_unneeded(copy.root / path)]
        self._report(
            "These are ignored, and absent",
            maybe_needed,
            f"{_SETUP_ADVICE} that builds any that the tests need. What is not built from the sources can be listed "
            "under `borrow` instead.",
        )
        names = {Path(path).name for path in copy.excluded}
        package = copy.tree / "package.json"
        needs_packages = package.is_file() and _NAMES_PACKAGES.search(package.read_bytes())
        if needs_packages and names.isdisjoint(("node_modules", ".pnp.cjs")):
            self._shortfalls.append(
                Shortfall("There is no node_modules to borrow.", f"Install it. {_SETUP_ADVICE} otherwise.")
            )
        has_environment = any(dependencies.is_environment(copy.root / path) for path in copy.excluded)
        if (copy.tree / "uv.lock").exists() and not has_environment:
            self._shortfalls.append(
                Shortfall("There is no virtual environment to borrow.", f"Run `uv sync`. {_SETUP_ADVICE} otherwise.")
            )

    def _report(self, what: str, names: list[str], fix: str) -> None:
        if names:
            self._shortfalls.append(Shortfall(f"{what}: {', '.join(text.truncate_list(names, _NAMES_LISTED))}.", fix))


def _is_unneeded(path: Path) -> bool:
    """Return whether the path is a leftover, or a tagged cache such as Cargo's `target`, which its tool makes again."""
    return _LEFTOVERS.fullmatch(path.name) is not None or os.path.lexists(path / "CACHEDIR.TAG")
