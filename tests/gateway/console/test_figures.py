"""The overview, Spend, the list of tasks and the audit."""

import time

import pytest

from shared.base.clock import HOUR
from shared.tasks.endings import Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.ledger import DEAR, tokens_for
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

OVERVIEW = "overview"


def missing(page, *phrases):
    return [phrase for phrase in phrases if phrase not in page.text]


def styles(page):
    return [attributes["class"] for tag, attributes in page.elements if attributes.get("class", "").startswith("state")]


async def asking(gateway, **fields):
    _, claim = await gateway.active(**fields)
    report = RunReport(verdict=Verdict.QUESTION, question="Which?")
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, report))


async def test_a_spent_day_leads_a_month_with_room_and_says_what_waits_until_when(console, gateway, ledger):
    await ledger.limit(500, sub_period="daily", sub_limit_usd=10)
    await ledger.spend(12)
    await gateway.authorized(title="zzheld", provider="claude")
    assert await gateway.claim() == []
    for path in (OVERVIEW, "spend"):
        page = await console.open(path)
        words = ("$12.00 of $10.00 today Work has stopped. It resets in 11 h", "$12.00 of $500.00 this month")
        assert missing(page, *words, "zzheld", "The daily limit of $10.00 has $0.00 left", "waits for budget") == []
        widths = [attributes["width"] for tag, attributes in page.elements if tag == "rect"]
        assert (widths[0], page.text.index(words[0]) < page.text.index(words[1])) == ("100%", True)
    assert missing(await console.open(OVERVIEW), "Needs you zzheld", "Nothing is scheduled") == []
    assert missing(await console.open("spend"), "1 task waits for room", "comes to $10.00 a day") == []
    tasks = await console.open("tasks")
    assert ("waits for budget" in tasks.text, "next run" in tasks.text) == (True, False)

    await ledger.limit(500, clear_sub_limit=True)
    assert missing(await console.open(OVERVIEW), "zzheld", "stopped") == ["zzheld", "stopped"]


async def test_a_spent_cap_on_one_model_leads_and_says_that_only_its_work_has_stopped(console, ledger):
    await ledger.rule("scoped_budget", scope="model", match="dear", limit=5)
    await ledger.spend(0.6, **DEAR)
    words = "$6.00 of $5.00 this month on model dear Work on model dear has stopped."
    assert missing(await console.open(OVERVIEW), words, "$6.00 of $100.00 this month") == []


@pytest.mark.parametrize("days", [7, 30, 90])
async def test_spend_covers_the_named_range_with_its_part_of_the_first_day(console, ledger, clock, days):
    clock.ahead -= days * 24 * HOUR + HOUR
    await ledger.spend(100)
    clock.ahead += 2 * HOUR
    await ledger.spend(1.35)
    clock.set("2027-03-10T12:00:00Z")
    await ledger.spend(9)
    assert (await ledger.ok("get_costs", {"time_range": f"{days}d"}))["total_cost"] == 10.35
    first_day = {7: "Mar 3", 30: "Feb 8", 90: "Dec 10"}[days]
    total = f"Last {days} days $10.35 From {first_day}, 12:00 to Mar 10, 12:00 UTC."
    rows = ("Mar 10 so far 1 $9.00", f"{first_day} from 12:00 1 $1.35", "cheap acme 2 10,350,000 0 $10.35")
    assert missing(await console.open(f"spend?days={days}"), total, *rows) == []


async def test_every_tag_key_leads_to_its_own_sums(console, ledger):
    keys = sorted(["stage", " stage", "stage ", " ", "a%20b", "a b&c+"])
    for number, key in enumerate(keys, start=1):
        await ledger.spend(number, tags={key: "prod"})
    links = [link for link in (await console.open("spend?by=tag")).links() if "key=" in link]
    assert len(links) == len(keys)
    for number, link in enumerate(links, start=1):
        assert missing(await console.open(link), f"prod 1 {tokens_for(number):,} 0 ${number}.00") == []


async def test_a_failure_that_was_dealt_with_leaves_the_overview(console, gateway):
    archived = await gateway.ended(Outcome.FAILED, title="zzarchived")
    requeued = await gateway.ended(Outcome.FAILED, title="zzrequeued")
    await gateway.ok("task.archive", ref(archived) | {"reason": "seen"})
    await gateway.ok("task.requeue", ref(requeued))
    (claim,) = await gateway.due()
    await gateway.finish(claim)
    page = await console.open(OVERVIEW)
    gone = ["zzarchived", "Recent failures"]
    assert (missing(page, *gone, "Finished lately zzrequeued"), page.text.count("zzrequeued")) == (gone, 1)


async def test_tasks_with_one_title_are_told_apart_and_a_question_is_marked(console, gateway, stranger):
    await asking(gateway, title="zzsame")
    other = await stranger.create(title="zzsame")
    page = await console.open("tasks?query=zzsame")
    assert (
        missing(
            page, "2 for “zzsame”", f"zzsame {other['task_id'][:8]} · other · shell", "· project ·", "needs an answer"
        )
        == []
    )
    overview = await console.open(OVERVIEW)
    assert missing(overview, "Needs you zzsame", "Finished lately") == ["Finished lately"]


async def test_the_audit_marks_a_denied_check_and_dates_it_in_full(console, ledger):
    await ledger.limit(1)
    await ledger.check(0.5)
    await ledger.check(2)
    page = await console.open("audit")
    assert (styles(page)[:2], "budget denied" in page.text) == (["state failed", "state ok"], True)
    moment = ledger.clock() / 1e6
    assert time.strftime("%Y-%m-%d %H:%M:", time.localtime(moment)) in page.text
    assert f" {time.strftime('%Z', time.localtime(moment))} budget denied" in page.text


async def test_the_audit_is_filtered_by_task_with_its_refusals(console, gateway):
    await gateway.create(title="zzother")
    task = await gateway.create(title="zzwanted")
    await gateway.refusal("task.cancel", ref(task))
    link = next(link for link in (await console.open("audit")).links() if "task_id=" in link)
    for address in (link, f"audit?task_id={task['task_id'][:8].upper()}"):
        page = await console.open(address)
        assert missing(page, "task.create", "task state refused", "zzwanted", "zzother") == ["zzother"]
    assert (await console.open("audit?task_id=zz")).status == 404
