"""The pages with figures and lists, and the commands that show the same, with the real command and Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.gateway.console.test_figures import OVERVIEW
from tests.support.browser import Browser
from tests.support.console import start_console
from tests.support.installation import eventually
from tests.support.ledger import CHEAP, planned, receipt, tokens_for
from tests.support.raw_client import ref

pytestmark = pytest.mark.full


@pytest.fixture
def client(solar):
    solar.data("prices", "set", "cheap", "--provider=acme", "--input=1", "--output=2")
    return solar.mcp()


def sign_in(solar):
    _, link = start_console(solar)
    browser = Browser(solar)
    browser.open(link)
    return browser, browser.value("location.href")


def tap(browser, selector):
    x, y = browser.value(f"""(() => {{
        const element = document.querySelector({selector!r});
        element.scrollIntoView({{block: "center"}});
        const box = element.getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];
    }})()""")
    browser.send("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
    browser.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])


def test_spend_and_solar_costs_agree_and_a_days_amount_needs_neither_mouse_nor_script(solar, client):
    week_ago = datetime.now(UTC) - timedelta(days=7)
    for minutes, usd in ((-10, 100), (10, 1.35), (3 * 24 * 60, 9)):
        made = receipt((week_ago + timedelta(minutes=minutes)).isoformat(), tokens_for(usd))
        client.ok("budget_confirm", {"record_only": made})
    assert "$10.35 from" in solar.cli("costs", "--range=7d").stdout
    browser, root = sign_in(solar)
    browser.resize(390)
    browser.send("Emulation.setScriptExecutionDisabled", value=True)
    browser.send("Emulation.setTouchEmulationEnabled", enabled=True)
    browser.open(f"{root}spend?days=7")
    assert ("$10.35" in browser.text("#standing"), "$1.35" in browser.text("#each-day")) == (True, False)
    tap(browser, "#each-day summary")
    browser.sees("$1.35", "#each-day")
    browser.open(f"{root}spend?days=7")
    browser.tab_to("#each-day summary")
    browser.press("Enter")
    browser.sees("$9.00", "#each-day")


def test_the_spaces_in_solar_tags_are_no_part_of_a_tag(solar, client):
    tagged = solar.mcp(environment={"SOLAR_TAGS": " team = web search, stage=prod, "})
    tagged.ok("record_call", CHEAP | {"input_tokens": 1})
    assert client.ok("list_cost_events")["items"][0]["tags"] == {"team": "web search", "stage": "prod"}


def test_the_commands_and_a_phone_show_that_the_budget_has_stopped_work(solar, client):
    solar.data("budget", "set", "500", "--sub-period=daily", "--sub-limit-usd=10")
    solar.data("budget", "rule", "add", "scoped-budget", "--scope=model", f"--match={'m' * 200}", "--limit=5")
    client.ok("record_call", CHEAP | {"input_tokens": tokens_for(12), "tags": {"k" * 64: "v"}})
    client.ok("budget_check", planned(1))
    task = client.authorized("go", title="W" * 200, provider="claude")
    solar.worker()
    eventually(lambda: solar.data("status")["budget_waits"]["count"])

    printed = " ".join(solar.cli("budget").stdout.split())
    words = ("spent $12.00 of $10.00 today state Work has stopped.", "forecast", "$12.00 of $500.00", "1 task waits")
    assert [phrase for phrase in words if phrase not in printed] == []
    status = solar.cli("status").stdout
    assert ("The daily limit of $10.00" in status, "Coming up" in status) == (True, False)
    assert "waits for budget" in solar.cli("task", "list").stdout
    assert re.search(r"\d{4}-\d\d-\d\d [\d:]{8} \S+ +mcp +budget_check .* budget_denied", solar.cli("audit").stdout)

    browser, root = sign_in(solar)
    browser.resize(390)
    for path in (OVERVIEW, "spend?by=tag", "tasks", "audit", f"audit?task_id={task['task_id']}"):
        browser.open(root + path)
        too_wide = "[...document.querySelectorAll('html, .card')].filter(box => box.scrollWidth > box.clientWidth)"
        assert (path, browser.value(f"{too_wide}.length")) == (path, 0)
    assert browser.complaints == []


def test_the_notice_on_a_stale_approval_is_in_view_wherever_its_reader_is(solar):
    client = solar.mcp()
    task = client.queue("echo line\n" * 500)
    browser, root = sign_in(solar)
    browser.resize(390)
    browser.open(f"{root}approvals/{task['task_id']}")
    client.ok("task.return_to_draft", ref(task))
    browser.sees("This has changed")
    for share in (0, 0.5, 1):
        browser.value(f"scrollTo(0, {share} * document.body.scrollHeight)")
        assert browser.value("""(() => {
            const notice = document.querySelector(".if-stale");
            const box = notice.getBoundingClientRect();
            return notice.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
        })()""")
