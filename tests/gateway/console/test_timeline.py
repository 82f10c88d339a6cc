import pytest

from gateway.console import timeline
from shared.tasks import log_lines
from shared.tasks.endings import Outcome
from worker.providers.agent import describe_tool_call

pytestmark = pytest.mark.anyio


def run(command):
    return log_lines.step(describe_tool_call("Bash", {"command": command})[:200])


def read(*pieces, is_script=False):
    entries = timeline.parse("".join(pieces), 0, is_script=is_script)
    return [(entry.label, entry.title, entry.text, entry.status) for entry in entries]


def test_words_commands_and_checks_are_told_apart():
    assert read(
        "I will look.\n\nThen act.\n",
        log_lines.step(describe_tool_call("Read", {"file_path": "a.py"})),
        run('echo "a"'),
        log_lines.command_output("> a\n  = b", "status 3"),
        log_lines.step("check: npm test"),
        "> jest\n  = note: slow\n",
        log_lines.ending("status 0"),
        "Done.\n",
    ) == [
        ("", "", "I will look.\n\nThen act.", None),
        ("Read", "a.py", "", None),
        ("Run", 'echo "a"', "> a\n  = b", "status 3"),
        ("Check", "npm test", "> jest\n  = note: slow", "status 0"),
        ("", "", "Done.", None),
    ]


def test_output_is_never_put_under_a_command_that_may_not_have_printed_it():
    outputs = [log_lines.command_output(text, "status 0") for text in "123"]
    entries = read(run("a"), run("b"), *outputs[:2], run("c"), outputs[2])
    unknown = "of an earlier command"
    assert [entry[1:3] for entry in entries] == [("a", ""), ("b", ""), (unknown, "1"), (unknown, "2"), ("c", "3")]


def test_a_command_that_the_log_cut_short_is_shown_as_cut():
    assert read(run("x" * 300))[0][1] == "x" * 182 + "\N{HORIZONTAL ELLIPSIS}"


def test_what_a_script_prints_is_not_taken_for_steps():
    assert read("> a\n  | b\n", is_script=True) == [("", "", "> a\n  | b", None)]


async def test_earlier_pages_have_every_line_of_a_long_log_once_and_a_link_has_all(console, gateway, home):
    task, claim = await gateway.active()
    output = "".join(f"línea {number}.\n" for number in range(15_000))
    home.run_log(claim.run_id).write_bytes(output.encode() + "é".encode()[:1])
    address = f"tasks/{task['task_id']}"
    pages = [await console.open(address)]
    while earlier := pages[0].links(id="earlier"):
        pages.insert(0, await console.open(*earlier))
    lines = [line for page in pages for line in page.exact_text.splitlines() if line.startswith("línea")]
    assert (len(pages), lines) == (4, output.splitlines())
    whole = await console.get(f"{address}/runs/1/output")
    assert (whole.text, whole.headers["content-type"]) == (output, "text/plain; charset=utf-8")
    await gateway.finish(claim, result=output)
    assert (await console.get(f"{address}/runs/1/result")).text == output


async def test_a_failed_runs_cause_is_in_plain_sight_without_its_terminal_codes(console, gateway, home):
    task, claim = await gateway.active()
    home.run_log(claim.run_id).write_text("\x1b[?25l50%\r\x1b[2K\x1b[1;31mzzcause\x1b(B\x1b[m \x1b]8;;x\x07here\r\n")
    await gateway.finish(claim, Outcome.FAILED, result="zzprinted")
    page = await console.open(f"tasks/{task['task_id']}")
    assert ("50% zzcause here" in page.text, "U+00" in page.text) == (True, False)
    assert [attributes["id"] for tag, attributes in page.elements if tag == "details"] == ["archiving"]
