"""The changed files that deserve a second look: they will run on the user's machine, or they can weaken a check.

This goes by names alone, so it points files out and proves nothing about the others.
"""

import fnmatch
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from functools import cached_property

from shared.base import text
from shared.git.diffs import LINK_MODE, ChangedFile

_NAMES_LISTED = 8
_NAME_CHARS = 100


class Concern(StrEnum):
    HOOK = "git hooks"
    CI = "CI settings"
    AGENT = "agent or editor settings"
    SOLAR = "settings of Solar"
    CHECKOUT = "files that your shell or git obeys"
    LINK = "symbolic links"
    DELETED_TEST = "deleted tests"
    EDITED_TEST = "edited tests"
    RUNNER = "test runner settings"


# A change to one of these may be why a check passes.
WEAKEN_A_CHECK = (Concern.SOLAR, Concern.DELETED_TEST, Concern.EDITED_TEST, Concern.RUNNER)
# With these, code skips a test or ends a test run as a success. Git reads this as a POSIX extended regular expression.
SKIPS_TESTS = (
    r"(os\._exit|os\.Exit|process(\.|::)exit|sys\.exit|SystemExit)\(0?\)|#\[ignore|@(Disabled|Ignore)|t\.Skip"
    r"|pytest\.(mark\.)?(skip|xfail|exit)|unittest\.skip|(it|test|describe)\.(skip|only|todo)[.(]"
)


class _Globs:
    """Patterns that match at any depth, and in any case, since a Mac's file system ignores that."""

    def __init__(self, *patterns: str) -> None:
        self._patterns = patterns

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        """This is compiled when first needed, because that takes milliseconds and most commands never need it."""
        return re.compile("|".join(rf"(?s:.*/)?{fnmatch.translate(glob)}" for glob in self._patterns), re.IGNORECASE)

    def match(self, path: str) -> bool:
        return self._expression.match(path) is not None


_BY_NAME = {
    Concern.HOOK: _Globs(
        *(".husky/*", ".githooks/*", ".git-hooks/*", "git-hooks/*", "githooks/*", ".hooks/*"),
        *(".pre-commit-config.y*ml", "lefthook*.y*ml", ".lefthook*", ".lintstagedrc*"),
    ),
    Concern.CI: _Globs(
        *(".github/workflows/*", ".github/actions/*", ".gitlab-ci.yml", ".circleci/*", ".buildkite/*", ".ci/*"),
        *("Jenkinsfile", ".travis.yml", "azure-pipelines.yml", "bitbucket-pipelines.yml", ".woodpecker*", ".forgejo/*"),
    ),
    Concern.AGENT: _Globs(
        *(".claude/*", ".codex/*", ".gemini/*", ".cursor/*", ".agents/*", ".mcp.json", ".cursorrules"),
        *("AGENTS.md", "CLAUDE*.md", "GEMINI.md", ".vscode/*", ".idea/*", ".devcontainer/*"),
    ),
    Concern.SOLAR: _Globs(".solar.toml", ".worktreeinclude", "sun/delegations/*"),
    Concern.CHECKOUT: _Globs(".envrc", "mise.toml", ".mise.toml", ".gitattributes", ".gitmodules", ".lfsconfig"),
    Concern.RUNNER: _Globs(
        *("conftest.py", "sitecustomize.py", "pytest.py", "pytest/*", "unittest.py", "pytest.ini", "pytest.toml"),
        *("tox.ini", "noxfile.py", "setup.cfg", "setup.py", "pyproject.toml", "package.json", ".npmrc", ".mocharc*"),
        *("jest.config.*", "vite*.config.*", "playwright.config.*", "Cargo.toml", "build.rs", ".cargo/config*"),
        *("Makefile", "justfile", "Rakefile", ".rspec", "pom.xml", "build.gradle*", "phpunit.xml*"),
    ),
}
_TEST = _Globs(
    *("test/*", "tests/*", "spec/*", "__tests__/*", "__snapshots__/*", "testdata/*"),
    *("test_*", "test.*", "tests.*", "*_test.*", "*.test.*", "*.spec.*", "*_spec.*"),
)


class NotableFiles:
    def __init__(self, check: str | None, hooks_folder: str | None = None) -> None:
        """`hooks_folder` is the repository's `core.hooksPath`."""
        self._hooks_prefix = f"{hooks_folder.removeprefix('./').rstrip('/')}/" if hooks_folder else None
        self._named_by_check: set[str] = set()
        with suppress(ValueError):
            self._named_by_check = {word.removeprefix("./") for word in shlex.split(check or "")}

    def concern(self, file: ChangedFile) -> Concern | None:
        if self._hooks_prefix and file.path.startswith(self._hooks_prefix):
            return Concern.HOOK
        for concern, globs in _BY_NAME.items():
            if any(map(globs.match, file.paths)):
                return concern
        if file.status != "added" and _TEST.match(file.paths[0]):
            return Concern.EDITED_TEST if file.status == "modified" else Concern.DELETED_TEST
        if not self._named_by_check.isdisjoint(file.paths):
            return Concern.RUNNER
        return Concern.LINK if file.mode == LINK_MODE else None

    def notes(self, files: Iterable[ChangedFile], concerns: Iterable[Concern] = Concern) -> list[str]:
        """Return a sentence for each of the concerns that any of the files raises."""
        by_concern: dict[Concern | None, list[str]] = {}
        for file in files:
            by_concern.setdefault(self.concern(file), []).append(file.path)
        return [
            f"Look at the {concern}: {listed(by_concern[concern])}." for concern in concerns if concern in by_concern
        ]


def listed(paths: list[str]) -> str:
    """Return the first of the paths on one line, on which no name can hide or pass for anything else."""
    names = ", ".join(name[:_NAME_CHARS] for name in text.truncate_list(paths, _NAMES_LISTED))
    return text.reveal_invisible(text.on_one_line(text.storable(names)))
