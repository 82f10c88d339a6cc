"""The command line as people type it."""

import json

import pytest

from tests.support.repositories import commit


@pytest.mark.full
def test_times_several_ids_and_a_history_in_plain_words(solar):
    create = ("task", "create", "true", "--provider=shell")
    later = solar.data(*create, "--run-at", "in 20m", "--queue")
    assert "solar approve" in solar.cli("task", "approve", later["task_id"]).stderr
    draft = solar.data(*create)
    solar.data("task", "approve", draft["task_id"])
    assert "Queued" in solar.cli("task", "show", draft["task_id"], "--view=history").stdout
    listed = solar.cli("task", "list", "--since", "yesterday").stdout
    assert (listed.count("project"), solar.data("task", "list", "--since", "in 1h")["count"]) == (2, 0)
    assert solar.cli("task", "archive", later["task_id"][:8], draft["task_id"][:8]).stdout.count("archived") == 2
    assert "Nothing needs you" in solar.cli().stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("do", "a", "--fix-rounds=99"), "--fix-rounds: expected a whole number."),
        (("do", "a", "--provider=claude", "--from=missing"), "--from: a branch, tag or commit"),
        (("do", "a", "--provider=claude", "--cron=often"), "--cron: "),
        (("do", " ", "--provider=claude"), "TEXT: expected text."),
        (("task", "create", "a", "--provider=claude", "--check=true"), "--check: only with a worktree"),
    ],
)
def test_an_error_names_the_option_and_what_it_takes(solar, arguments, words):
    commit(solar.workspace)
    refused = solar.cli(*arguments)
    assert (refused.returncode, words in refused.stderr, "schema" in refused.stderr) == (2, True, False), refused.stderr


def test_do_has_its_common_options_first_and_points_to_init(solar):
    shown = solar.cli("do", "--help").stdout
    assert shown.index("Common options") < shown.index("--check") < shown.index("--cron") < shown.index("--planet")
    commit(solar.workspace)
    assert "solar init" in solar.cli("do", "a", "--provider=claude").stderr


def test_bash_completes_commands_and_options(solar):
    script = """eval "$(solar completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _solar_completion solar
    echo "${COMPREPLY[@]}" """
    path = {"PATH": f"{solar.program.removesuffix('/solar')}:/usr/bin:/bin"}
    offered = solar.cli("-c", script, "bash", "solar", "task", "land", "--sq", program="/bin/bash", environment=path)
    assert offered.stdout == "--squash\n"


@pytest.mark.full
def test_costs_are_grouped_by_task_with_titles_and_by_repository(solar):
    task = solar.data("task", "create", "=Fix it", "--provider=shell")
    record = ("budget", "record", "--provider=openai", "--model=gpt-4o", "--input-tokens=1000000")
    solar.data(*record)
    for _ in range(2):
        solar.data(*record, f"--tags=task={task['task_id']}")
    assert f"{task['task_id'][:8]} =Fix it" in solar.cli("costs", "--group-by=task").stdout
    assert ",'=Fix it," in solar.cli("costs", "--group-by=task", "--format=csv").stdout
    groups = solar.data("costs", "--group-by=repository", "--from=yesterday")["groups"]
    assert [(group["group_key"], group["call_count"]) for group in groups] == [(str(solar.workspace), 2), (None, 1)]
    (elsewhere := solar.root / "elsewhere").mkdir()
    assert "Fix it" not in json.dumps(solar.mcp(cwd=elsewhere).ok("get_costs", {"group_by": "task"}))
