"""The untracked files that a copy of a commit gets: dependencies, and what the repository's settings name."""

import os
import shutil

from shared.base import files, paths
from shared.tasks.spec import Spec
from worker.copies import dependencies, repository
from worker.copies.copy import Copy
from worker.copies.live_files import LiveFiles
from worker.copies.repository import Checkout


async def add(copy: Copy, checkout: Checkout, spec: Spec, borrowed: list[str]) -> list[str]:
    """Add them to the copy, and return those that `.worktreeinclude` named.

    `borrowed` lists the dependencies of the outermost repository.
    """

    def is_addable(path: str) -> bool:
        is_free = not os.path.lexists(copy.tree / path) and files.has_no_link((copy.tree / path).parent)
        return is_free and (copy.root / path).exists() and files.has_no_link((copy.root / path).parent)

    for path in await _dependencies_to_borrow(copy, checkout, spec, borrowed):
        await dependencies.borrow(copy, path)
    settings = spec.from_repository(sandboxed=copy.confinement.is_sandboxed)
    named = [path for path in paths.outermost(settings.borrow) if is_addable(path) and path not in copy.excluded]
    if named:
        live = LiveFiles(copy, named)
        await live.list_files(None, None)
        await live.copy_in(None)
        copy.excluded += named
        copy.borrowed |= {path: str(copy.tree / path) for path in named} | live.layers
    included = [path for path in settings.included if is_addable(path) and (copy.root / path).is_file()]
    for path in included:
        (copy.tree / path).parent.mkdir(parents=True, exist_ok=True)
        # This follows links, because people keep one `.env` for several checkouts and link to it.
        shutil.copy2(copy.root / path, copy.tree / path)
    copy.excluded += included
    return included


async def _dependencies_to_borrow(copy: Copy, checkout: Checkout, spec: Spec, outermost: list[str]) -> list[str]:
    borrowed = [*outermost]
    for submodule in checkout.with_submodules()[1:]:
        source = await repository.source_at(copy.root / submodule.path)
        if source:
            borrowed += [f"{submodule.path}/{path}" for path in await dependencies.find(source.git)]
    if spec.repository is not None:
        return borrowed
    # Either the task's folder is the top of the repository, or version 0.1.0 stored the task. The consent given to such
    # a task covers no untracked file outside its folder.
    return [path for path in borrowed if paths.is_under(path, [copy.relative(spec.folder)])]
