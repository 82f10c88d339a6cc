"""The manual's recipes, as they are written."""

import re
from pathlib import Path

import pytest

from tests.support import agents
from tests.support.installation import SOLAR
from tests.support.repositories import commit, write

pytestmark = pytest.mark.full

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## (.*?)\n.*?```sh\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
FAILING_TEST = "import unittest\nclass B(unittest.TestCase):\n    def test_b(self): open('b.txt').close()\n"
SHOWN = {
    "A nightly review": ["Coming up", "at 03:00"],
    "A second opinion from another agent": ["snapshot of uncommitted work", "It is done."],
    "A capped fix in a worktree": ["stopped at $3.00", "Verdict: passed", "+mended", "landed on main", "claude-opus"],
    "Recovery after a lost reply": ["Summarise the README."],
}


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_works_as_written(solar, model, title):
    commit(solar.workspace, {"a.txt": "one\n", "test_b.py": FAILING_TEST})
    write(solar.workspace, {"a.txt": "two\n"})
    (solar.root / "bin" / "solar").symlink_to(SOLAR)
    done = {"text": "It is done."}
    model.script(done, **{"failing test": [agents.shell_step("claude", "echo mended > b.txt"), done]})
    solar.worker()
    status, screen = solar.at_terminal("-ec", RECIPES[title], program="sh", answer="y")
    assert (status, [words for words in SHOWN[title] if words not in screen]) == (0, []), screen
    assert solar.data("task", "list")["count"] == 1
