"""The rules of the layout that import-linter cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("gateway", "shared", "worker")


def test_no_two_public_classes_share_a_name():
    modules = (ast.parse(path.read_bytes()) for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_every_source_path_that_the_manual_names_exists():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    named = set(re.findall(r"`((?:gateway|shared|worker|tests|scripts)/[\w/.]+)`", pages))
    assert len(named) > 20
    assert [path for path in named if not (ROOT / path).exists()] == []
