"""The workplace of an ask, or of a task with write scopes: a copy of the user's folder as it is now."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import anyio

from shared.base import concurrency, paths
from shared.git import repositories
from shared.tasks.endings import RunReport
from shared.tasks.spec import RunProfile
from worker.base.failure import Failure
from worker.copies import json_files, repository, wording, write_back
from worker.copies.copy import Confinement, Copy
from worker.copies.listing import is_git_folder
from worker.copies.live_files import LiveFiles
from worker.copies.source_repository import SourceRepository
from worker.copies.write_back import ScopeBaseline
from worker.run.workplaces.base import Workplace

# This guesses whether a scope that does not exist yet is a file. It matches a name with a suffix, other than one like
# `v1.2` or `conf.d`, and names like `Dockerfile`, `LICENSE` and `.gitignore`.
_FILE_NAME = re.compile(r".\.(?!d$)[A-Za-z]\w*$|^[A-Z]\w+file$|^[A-Z]{4,}$|^\.\w*(ignore|attributes|rc|env|config)$")


class _PlannedCopy(NamedTuple):
    root: str
    top: str
    source: SourceRepository | None
    # The absolute paths whose files are copied as they are now. Each is the task's folder or one of its scopes.
    areas: list[str]


class FolderWorkplace(Workplace):
    @property
    def _writes(self) -> bool:
        return self.spec.profile is RunProfile.SCOPED_WRITE

    async def prepare(self, confinement: Confinement) -> None:
        self.require_folder(self.spec.folder)
        self._live_files: list[LiveFiles] = []
        named = [scope for scope in self.spec.scopes if self._writes or Path(scope).exists()]
        for root, top, source, areas in await self._plan_copies(paths.outermost([self.spec.folder, *named])):
            tree = self.scratch.copies / str(len(self.copies))
            copy = Copy(Path(root), tree, confinement, is_writable=self._writes or bool(self.setup_command), top=top)
            self.copies.append(copy)
            scopes_here = [scope for scope in named if any(paths.is_within(scope, area) for area in areas)]
            live = LiveFiles(
                copy,
                tops=[copy.relative(area) for area in areas],
                scopes=[copy.relative(scope) for scope in scopes_here],
            )
            self._live_files.append(live)
            await self._fill(live, source)
        self.folder = self.copies[0].path_in_run(self.spec.folder)
        self.other_folders = [str(copy.place / copy.top) for copy in self.copies if (copy.tree / copy.top).is_dir()]
        self._describe()

    async def begin(self) -> None:
        if self._writes:
            await anyio.to_thread.run_sync(self._save_baselines)

    async def conclude(self, report: RunReport, answer: str = "") -> None:
        baselines = await anyio.to_thread.run_sync(json_files.read, self.scratch.baseline, list[ScopeBaseline])
        if baselines:
            removed = set(json_files.read(self.scratch.removed, list[str]) or ())
            kept_in = self.home.run_unapplied_changes(self.run_id)
            await self.secrets.load()
            report.writes = await anyio.to_thread.run_sync(write_back.apply, baselines, kept_in, removed, self.secrets)
            if self.secrets.exposure is not None:
                raise self.secrets.exposure

    def _save_baselines(self) -> None:
        json_files.write(self.scratch.baseline, [ScopeBaseline.capture(live) for live in self._live_files])

    async def _plan_copies(self, areas: list[str]) -> list[_PlannedCopy]:
        """Group the areas into copies. The copy that holds the task's folder comes first.

        The areas in the task's own repository share one copy of that whole repository. Any other gets its own copy.
        """
        sources: dict[str, SourceRepository | None] = {}
        groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for area in sorted(areas, key=lambda area: not paths.is_within(self.spec.folder, area)):
            _refuse_uncopiable(Path(area))
            root = repositories.root_around(area, paths.user_home())
            if root is not None and root not in sources:
                sources[root] = await repository.source_at(Path(root))
            if root is None or sources[root] is None:
                groups[str(Path(area).parent), Path(area).name].append(area)
            elif root == self.spec.repository:
                groups[root, ""].append(area)
            else:
                groups[root, paths.relative(area, root)].append(area)
        return [_PlannedCopy(root, top, sources.get(root), group) for (root, top), group in groups.items()]

    async def _fill(self, live: LiveFiles, source: SourceRepository | None) -> None:
        copy = live.copy
        copy.tree.mkdir(parents=True)
        if source is None or copy.top:
            # A copy of only part of a repository gets no git, because history would show what lies outside that part.
            await live.list_files(source, None)
        else:
            commit = await source.commit_named(None)
            git = repository.make(copy, source, "", commit, source.branch)
            if commit is None:
                await live.list_files(source, None)
            else:
                checking_out = repository.check_out(copy, source, git, commit, without=live.tops)
                await concurrency.both(checking_out, live.list_files(source, commit))
                await live.hide_overlooked_edits(git)
        await live.copy_in(self.spec.uncopied, is_written=self._writes)
        if self._writes:
            for scope in sorted(live.scopes, reverse=True):
                _make_if_missing(copy, scope)

    def _describe(self) -> None:
        moved = [
            f"{copy.root / copy.top} is at {copy.place / copy.top}" for copy in self.copies if not copy.is_at_own_path
        ]
        hidden = []
        for live in self._live_files:
            worth_naming = [path for path in sorted(live.listing.hidden) if Path(path).name != ".git"]
            hidden += [live.copy.path_in_run(str(live.copy.root / path)) for path in worth_naming]
        self.context += [
            wording.section("You work in a private copy of the user's files, in which:", moved),
            wording.section("These are hidden from you. Say so if your answer depends on one:", hidden),
        ]
        if not self._writes:
            return
        scope_paths = [str(live.copy.place / scope) for live in self._live_files for scope in live.scopes]
        self.context.append(
            "You work in a private copy. When you finish, your changes to files are applied to the user's folder, "
            "but only inside the paths below, and your git commits are not.\n" + "\n".join(scope_paths)
        )
        single_files = [str(copy.place / copy.top) for copy in self.copies if (copy.tree / copy.top).is_file()]
        advice = "These cannot be replaced by a rename, as `sed -i` and some edit tools do. Write them in place:"
        self.context.append(wording.section(advice, single_files))


def _refuse_uncopiable(area: Path) -> None:
    if area == Path("/") or any(area.is_relative_to(folder) for folder in ("/proc", "/sys", "/dev")):
        raise Failure("folder_too_wide", f"A confined run works in a copy, and {area} cannot be copied.")
    for folder in (area, *area.parents):
        if is_git_folder([name for name in ("HEAD", "objects", "refs") if (folder / name).exists()]):
            raise Failure("folder_invalid", f"{area} is one of git's own folders, which no run is shown.")


def _make_if_missing(copy: Copy, scope: str) -> None:
    path = copy.tree / scope
    if path.exists() or path.is_symlink():
        return
    is_file = _FILE_NAME.search(path.name) is not None
    folder = path.parent if is_file else path
    folder.mkdir(parents=True, exist_ok=True)
    if is_file and scope == copy.top:
        path.touch()  # Only what exists can be mounted.
