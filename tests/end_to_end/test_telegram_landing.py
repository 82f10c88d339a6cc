"""Verdicts, replies and the Land button, with a real worker and the Bot API on loopback."""

import pytest

from tests.support.bot_api import STRANGER
from tests.support.installation import eventually
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full

ASKS = 'case "$PROMPT" in *"has repl"ied*) touch b;; *) printf "<question>Which?</ques""tion>";; esac'


def message_with(telegram, words):
    return dict(eventually(lambda: next((each for each in telegram.messages if words in each["text"]), None)))


@pytest.fixture
def project(solar, telegram, agent):
    commit(solar.workspace, {".solar.toml": 'check = "test -e b"'})
    telegram.install(solar.home)
    assert solar.at_terminal("trust", answer="y")[0] == 0
    return solar.workspace


def test_a_question_is_answered_and_the_work_is_landed_from_the_phone(solar, telegram, agent, project):
    task = agent.start(ASKS, worktree=True)
    question = message_with(telegram, "Which?")
    telegram.say("Not mine to say", user=STRANGER, replying_to=question)
    telegram.say("The blue one", replying_to=question)
    verdict = message_with(telegram, "Verdict: passed, +0 -0")
    assert git(project, "rev-parse", f"solar/{task['task_id']}").strip() in verdict["text"]
    telegram.say("The blue one", replying_to=question)
    message_with(telegram, "has moved on")

    telegram.tap(verdict, "Land", user=STRANGER)
    eventually(lambda: telegram.toasts)
    assert not (project / "b").exists()
    telegram.tap(verdict, "Land")
    telegram.tap(verdict, "Land")
    message_with(telegram, "has landed on main")
    eventually(lambda: len(telegram.toasts) == 3)
    assert ((project / "b").exists(), telegram.toasts[2], telegram.prompts) == (True, "This is no longer open.", [])
    assert solar.sql("SELECT note FROM task_events WHERE event = 'replied'") == [("The blue one",)]


def test_the_button_lands_only_the_commit_that_it_showed_and_a_failure_has_none(solar, telegram, agent, project):
    task = agent.start("touch b", worktree=True, notify_when=["completed"])
    verdict = message_with(telegram, "Verdict: passed")
    git(project, "switch", f"solar/{task['task_id']}")
    commit(project, {"slipped-in": ""})
    git(project, "switch", "main")
    telegram.tap(verdict, "Land")
    assert "branch has moved" in message_with(telegram, "was not landed")["text"]
    agent.start("touch c", worktree=True)
    assert ("reply_markup" in message_with(telegram, "Verdict: failed"), (project / "b").exists()) == (False, False)
