"""Proposing a `setup`, a `check` and `hosts` from the files at the top of a project. Everything here blocks."""

import re
import shlex
from pathlib import Path

from msgspec import Struct

from gateway.setup.project import registries
from gateway.setup.project.tool_settings import at, json_of, text_of, toml_of

_REQUIREMENTS = (
    *("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements_dev.txt"),
    *("requirements_test.txt", "dev-requirements.txt", "test-requirements.txt", "requirements/dev.txt"),
    *("requirements/test.txt", "requirements/tests.txt"),
)
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "conftest.py", *_REQUIREMENTS)
# The names that projects give to the dependencies of their tests, the narrowest first.
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_FILES_READ = 20
# The lock file of each package manager for Node, and the command that installs from it.
_NODE_TOOLS = {
    "pnpm-lock.yaml": ("pnpm", "install"),
    "yarn.lock": ("yarn", "install"),
    "bun.lock": ("bun", "install"),
    "package-lock.json": ("npm", "install --no-audit --no-fund"),
}


class Proposal(Struct, frozen=True):
    check: str
    setup: str | None = None
    hosts: tuple[str, ...] = ()


def for_project(root: Path) -> Proposal | None:
    """Return one proposal that covers each language of the project that has tests, or None if none is recognised."""
    found = [proposal for propose in (_python, _node, _rust, _go) if (proposal := propose(root))]
    if not found:
        has_target = re.search(r"^test\s*:", text_of(root / "Makefile"), re.MULTILINE)
        return Proposal("make test") if has_target else None
    return Proposal(
        check=" && ".join(proposal.check for proposal in found),
        setup=" && ".join(proposal.setup for proposal in found if proposal.setup) or None,
        hosts=tuple(sorted({host for proposal in found for host in proposal.hosts})),
    )


def _python(root: Path) -> Proposal | None:
    patterns = ("test*.py", "*_test.py", "test*/**/test*.py", "test*/**/*_test.py", "*/test*.py", "*/tests/test*.py")
    tests = next((found for pattern in patterns if (found := sorted(root.glob(pattern)))), None)
    if tests is None:
        return None
    project = toml_of(root / "pyproject.toml")
    runner = _python_runner(root, tests)
    groups = at(project, "dependency-groups") or {}
    extras = at(project, "project", "optional-dependencies") or {}
    group = next((name for name in _TEST_GROUPS if name in groups), None)
    extra = None if group else next((name for name in _TEST_GROUPS if name in extras), None)
    if (root / "uv.lock").exists():
        registry = registries.for_uv(root)
        option = f" --group {group}" if group not in (None, "dev") else f" --extra {extra}" if extra else ""
        return Proposal(f"uv run --no-sync python {runner}", f"{registry.prefix}uv sync{option}", registry.hosts)
    if (root / "poetry.lock").exists():
        return Proposal(f"poetry run python {runner}", "poetry install", registries.for_poetry(root).hosts)

    requirements = [name for name in _REQUIREMENTS if (root / name).is_file()]
    packages = [word for name in requirements for word in ("-r", name)]
    is_package = "project" in project or "build-system" in project or (root / "setup.py").exists()
    if is_package and (requirements or extra or group or runner == "-m pytest" or _must_be_installed(root, project)):
        packages += ["-e", f".[{extra}]" if extra else "."]
    if runner == "-m pytest":
        packages.append("pytest")
    if not (packages or group):
        return Proposal(f"python3 {runner}")
    folder = next((name for name in (".venv", "venv", "env") if (root / name / "pyvenv.cfg").exists()), ".venv")
    registry = registries.for_pip(root, requirements)
    install = f"{registry.prefix}{folder}/bin/python -m pip install -q"
    # An environment that is there is borrowed. One that uv made has no pip.
    steps = [f"{{ test -d {folder} || python3 -m venv {folder}; }}"]
    if (root / folder).exists() and not (root / folder / "bin/pip").exists():
        steps.append(f"{folder}/bin/python -m ensurepip")
    if group:
        steps.append(f"{install} 'pip>=25.1'")
        packages += ["--group", group]
    steps.append(f"{install} {shlex.join(packages)}")
    return Proposal(f"{folder}/bin/python {runner}", " && ".join(steps), registry.hosts)


def _must_be_installed(root: Path, project: object) -> bool:
    """Return whether a package may have dependencies, or code that its tests cannot import from where they run."""
    has_plain_metadata = at(project, "project") and not (at(project, "project", "dynamic"))
    has_files_to_build = any((root / name).exists() for name in ("src", "setup.py", "Cargo.toml", "meson.build"))
    return bool(not has_plain_metadata or at(project, "project", "dependencies") or has_files_to_build)


def _python_runner(root: Path, tests: list[Path]) -> str:
    """Return the arguments with which Python runs the tests. Only unittest's own kind of test can do without pytest."""
    if (root / "manage.py").exists() and not any("pytest" in text_of(root / name) for name in _PYTHON_FILES):
        return "manage.py test"
    samples = [text_of(path) for path in tests[:_TEST_FILES_READ]]
    needs_pytest = any("pytest" in text or re.search(r"^(async )?def test", text, re.MULTILINE) for text in samples)
    if needs_pytest or any("pytest" in text_of(root / name) for name in _PYTHON_FILES):
        return "-m pytest"
    folder = tests[0].relative_to(root).parts[0]
    # By itself, unittest looks only in packages.
    is_plain_folder = (root / folder).is_dir() and not (root / folder / "__init__.py").exists()
    return f"-m unittest discover -s {shlex.quote(folder)}" if is_plain_folder else "-m unittest"


def _node(root: Path) -> Proposal | None:
    package = json_of(root / "package.json")
    script = at(package, "scripts", "test")
    if not isinstance(script, str) or "no test specified" in script:
        return None
    lock_file = next((name for name in _NODE_TOOLS if (root / name).exists()), "package-lock.json")
    tool, install = _NODE_TOOLS[lock_file]
    check = "bun run test" if tool == "bun" else f"{tool} test"
    # A copy has no build output, so tests that import it need the build first.
    if at(package, "scripts", "build") and not at(package, "scripts", "pretest") and _tests_need_a_build(root, script):
        check = f"{tool} run build && {check}"
    if not any(at(package, key) for key in ("dependencies", "devDependencies", "workspaces")) and tool == "npm":
        return Proposal(check)
    registry = registries.for_node(root, lock_file)
    return Proposal(check, f"{registry.prefix}{tool} {install}", registry.hosts)


def _tests_need_a_build(root: Path, test_script: str) -> bool:
    output = at(json_of(root / "tsconfig.json"), "compilerOptions", "outDir")
    return output is not None and not re.search(r"build|tsc|tsx|ts-node|jest|vitest", test_script)


def _rust(root: Path) -> Proposal | None:
    if not (root / "Cargo.toml").exists():
        return None
    option = " --workspace" if "workspace" in toml_of(root / "Cargo.toml") else ""
    return Proposal(f"cargo test{option}", "cargo fetch", registries.for_cargo(root).hosts)


def _go(root: Path) -> Proposal | None:
    if not (root / "go.mod").exists():
        return None
    registry = registries.for_go()
    return Proposal("go test ./...", f"{registry.prefix}go mod download", registry.hosts)
