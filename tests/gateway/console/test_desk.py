"""From a new task to landed code, with the real command, worker, Chromium and `claude`."""

import json

import pytest

from tests.support import agents, stand_ins
from tests.support.agents import shell_step
from tests.support.console import sign_in
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full

TOO_WIDE = "[...document.querySelectorAll('html, .card')].filter(box => box.scrollWidth > box.clientWidth).length"


def test_by_keyboard_a_task_is_queued_steered_commented_on_and_landed_and_its_cost_reaches_spend(solar, model):
    project = solar.workspace
    commit(project, {"answer.py": "name = 'x'\nanswer = 0\n", ".solar.toml": 'check = "grep 4 answer.py"'})
    model.script(
        shell_step("claude", "echo zz$((1+1))printed"),
        shell_step("claude", "sed -i s/0/41/ answer.py; echo zzedited"),
        shell_step("claude", "sleep 100"),
        zzsteer=[{"text": "zzsteered"}],
    )
    assert solar.at_terminal("trust", answer="y")[0] == 0
    solar.worker()
    browser, root, _ = sign_in(solar)

    def choose(selector):
        browser.until(f"document.readyState == 'complete' && !!document.querySelector({selector!r})")
        browser.tab_to(selector)
        browser.press("Enter")

    def write_in(selector, text):
        browser.until(f"document.readyState == 'complete' && !!document.querySelector({selector!r})")
        browser.tab_to(selector)
        browser.type(text)

    choose("#new")
    write_in("[name=instructions]", "Find the answer")
    choose("#queue")
    browser.sees("zz2printed", "#timeline")
    browser.sees("sleep 100", "#timeline")
    browser.sees(f"${3 * agents.CALL_USD['claude']:.3f} so far", "#run-facts")
    write_in("#reply-text", "zzsteer")
    choose("#send")
    browser.sees("passed", "#verdict")
    assert "grep 4 answer.py" in browser.text("#timeline .check")

    choose("#review")
    browser.sees("answer = 41", "#check")
    browser.tab_to("[data-place]")
    for _ in range(2):
        browser.press("ArrowDown")
    browser.press("Enter")
    browser.type("zzcomment: one more")
    choose("form.comment button")
    browser.sees("zzcomment", "#comments")
    answered = json.dumps(model.requests()[-1]["body"]).count('"type": "tool_result"')
    model.script(zzcomment=[*[{}] * answered, shell_step("claude", "sed -i s/41/42/ answer.py"), {"text": "zzmended"}])
    choose("#send")
    browser.sees("zzmended", "#result")
    assert "answer.py, line 2" in json.dumps(model.requests()[-1]["body"])

    browser.open(root)
    choose("#items .button")
    browser.sees("answer = 42", ".line.added")
    cost = f"${len(model.requests()) * agents.CALL_USD['claude']:.2g}"
    assert browser.text("#cost") == cost
    choose("#landing summary")
    choose("#landing button")
    browser.sees("It has landed on main")
    assert ((project / "answer.py").read_text()[-3:], git(project, "status", "--porcelain")) == ("42\n", "")
    browser.open(f"{root}spend?by=task")
    assert ("Find the answer" in browser.text("#breakdown"), cost in browser.text("#breakdown")) == (True, True)
    assert browser.complaints == []


def test_by_touch_on_a_phone_diffs_load_in_place_and_a_stale_review_cannot_land(solar):
    commit(solar.workspace)
    stand_ins.install(solar)
    solar.worker()
    client = solar.mcp()
    script = f"seq 3000 > a.lock; for n in $(seq 10 70); do echo zz$n.{'w' * 200} > {'n' * 100}$n.py; done"
    task = client.authorized(stand_ins.prompt(script), provider="claude", worktree=True, title="W" * 200)
    client.wait(task)
    browser, _, _ = sign_in(solar)
    browser.be_a_phone()
    assert browser.value(TOO_WIDE) == 0
    browser.tap("#items .button")
    browser.sees("zz10", "#file-2")
    assert ("zz70" in browser.text(), browser.value(TOO_WIDE)) == (False, 0)
    browser.value("window.isSamePage = true")

    browser.tap("#files li:last-child a")
    browser.sees("zz70", "#file-62")
    browser.tap("#file-1 summary")
    browser.sees("1999", "#file-1")
    browser.tap("#file-1 .more")
    browser.tap("[data-place=new-2500]")
    browser.until("document.activeElement.matches('textarea')")
    browser.type("zzwhy")
    browser.tap("#send")
    browser.until("document.activeElement.validationMessage.includes('Add this comment')")
    browser.tap("form.comment button")
    browser.sees("a.lock, line 2500", "#comments")
    assert (browser.text("#file-1 p.comment"), browser.value(TOO_WIDE)) == ("zzwhy", 0)
    browser.tap("#comments button")
    browser.until("!document.querySelector('p.comment, #comments li')")

    client.ok("task.reply", {"task_id": task["task_id"], "text": "More"})
    browser.sees("The task has changed since this was shown")
    state = "[isSamePage, document.querySelector('#landing button').disabled]"
    assert (browser.value(state), browser.complaints) == ([True, True], [])
