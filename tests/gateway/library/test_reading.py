import hashlib
import json

import pytest

from tests.support.repositories import write
from tests.support.skills import skill, write_skills

pytestmark = pytest.mark.anyio

PROSE = "Some prose about the matter. " * 100 + "\n\n"
RULES = "## Safety\n\nAsk first.\n\n### Never\n\nDelete nothing.\n\n"
USE = f"## Input/output\n\n```sh\n## not a heading\n```\n\n### Example\n\n{PROSE}"
LONG = skill("A long one", f"# Title\n\nOpening.\n\n{USE}{RULES}## Delegate\n\n### Example\n\nSecond. {PROSE}")


async def test_a_short_skill_comes_whole_and_a_stale_revision_is_refused(library):
    write(library.workspace, {"AGENTS.md": "", "planets/io/AGENTS.md": "", "planets/io/skills/a/SKILL.md": "Do it"})
    (found,) = await library.results("io:a")
    assert found["revision"] == hashlib.sha256(b"Do it").hexdigest()
    read = await library.read("io:a", revision=found["revision"])
    assert (read["instructions"], read["unit_revision"], read["namespace"]) == ("Do it", found["revision"], "io")
    assert read["governance"] == [str(library.workspace / name) for name in ("AGENTS.md", "planets/io/AGENTS.md")]
    write(library.workspace, {"planets/io/skills/a/SKILL.md": "Do not"})
    assert (await library.why_not("io:a", revision=found["revision"])).startswith("revision: ")


async def test_a_long_skill_comes_as_an_outline_with_its_rules_in_full(library):
    write(library.skills, {"long/SKILL.md": LONG})
    outline = await library.read("long")
    assert "instructions" not in outline
    assert outline["preamble"] == skill("A long one", "# Title\n\nOpening.\n\n")
    assert outline["governance_sections"] == [{"title": "Safety", "text": RULES}]
    titles = [section["title"] for section in outline["sections"]]
    assert titles == ["Input/output", "Example", "Safety", "Never", "Delegate", "Example (2)"]
    texts = {title: (await library.read("long", section=title))["instructions"] for title in titles}
    assert [len(text) for text in texts.values()] == [section["bytes"] for section in outline["sections"]]
    assert outline["preamble"] + texts["Input/output"] + texts["Safety"] + texts["Delegate"] == LONG
    assert (await library.read("long", full=True))["instructions"] == LONG
    assert (await library.why_not("long", section="not a heading")).startswith("section: ")
    both = {"id": "long", "section": "Safety", "full": True}
    assert await library.gateway.refusal("docs.read", both) == "invalid_arguments"


async def test_an_outline_that_saves_little_gives_way_to_the_text(library):
    write(library.skills, {"flat/SKILL.md": (content := f"{PROSE * 3}## End\n\nBye.")})
    assert (await library.read("flat"))["instructions"] == content


async def test_pages_of_a_text_join_up_and_an_edit_between_them_is_refused(library):
    write(library.skills, {"big/SKILL.md": (content := '"Quoted" 日本語\n' * 2500)})
    pages = [await library.read("big")]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(await library.read("big", cursor=cursor))
    assert "".join(page["instructions"] for page in pages) == content
    assert max(len(json.dumps(page, ensure_ascii=False)) for page in pages) < 30_000
    write(library.skills, {"big/SKILL.md": f"New {content}"})
    assert (await library.why_not("big", cursor=pages[0]["next_cursor"])).startswith("cursor: ")


async def test_an_oversized_unit_is_refused_and_its_smaller_parts_can_be_read(library):
    write(library.skills, {"huge/SKILL.md": f"## Large\n\n{PROSE * 25}## Small\n\nFits.", "flat/SKILL.md": PROSE * 25})
    write(library.skills, {"huge/vast.md": "x" * (2**20 + 1)})
    assert [section["title"] for section in (await library.read("huge"))["sections"]] == ["Large", "Small"]
    assert (await library.read("huge", section="Small"))["instructions"] == "## Small\n\nFits."
    for id, arguments in (("huge", {"full": True}), ("huge", {"section": "Large"}), ("flat", {})):
        assert "60,000 bytes" in await library.why_not(id, **arguments)
    assert "larger than 1 MiB" in await library.why_not("huge", reference="vast.md")


async def test_a_reference_cannot_lead_outside_its_skill(library, tmp_path):
    write_skills(library.skills, one="First", two="Second")
    write(tmp_path, {"private/diary.md": "Dear diary"})
    write(one := library.skills / "one", {"references/deep/a.md": LONG, "forms.md": "Forms", "run.sh": "#!/bin/sh"})
    (one / "references/out.md").symlink_to(tmp_path / "private/diary.md")
    (one / "references/folder").symlink_to(tmp_path / "private")
    (one / "references/in.md").symlink_to("../forms.md")
    main = await library.read("one")
    assert main["references"] == ["references/in.md", "references/deep/a.md", "forms.md"]
    part = await library.read("one", revision=main["revision"], reference="references/deep/a.md", section="Safety")
    assert (part["instructions"], part["unit_revision"]) == (RULES, hashlib.sha256(LONG.encode()).hexdigest())
    escapes = ("../two/SKILL.md", "references/out.md", "references/folder/diary.md", f"{tmp_path}/private/diary.md")
    for reference in (*escapes, "run.sh", "", "a\0.md"):
        assert (await library.why_not("one", reference=reference)).startswith("reference: ")
    for id in ("../skills/one", "one/", "core-doc:../../skills/one/SKILL", str(one), ""):
        assert (await library.why_not(id)).startswith("id: ")


async def test_the_manual_and_the_workspaces_documents_are_searched_and_read(library, tmp_path):
    write(docs := library.workspace / "core/docs", {"tasks.md": "# Our tasks\n\nZeppelins.", "x.txt": "Zeppelins"})
    write(tmp_path, {"private/diary.md": "Zeppelins"})
    (docs / "link.md").symlink_to(tmp_path / "private/diary.md")

    async def found(**arguments):
        return [one["id"] for one in (await library.gateway.ok("docs.search", arguments))["results"]]

    assert await found(query="zeppelin") == ["core-doc:tasks"]
    assert (await found(query="cron schedule"))[0] == "core-doc:schedules"
    assert {"core-doc:solar-tasks", "core-doc:mcp"} < set(await found(limit=20, query="tasks mcp"))
    assert (await library.read("core-doc:tasks"))["instructions"] == "# Our tasks\n\nZeppelins."
    assert "operation_id" in (await library.read("core-doc:mcp", full=True))["instructions"]
    await library.why_not("core-doc:link")
    docs.rename(tmp_path / "moved")
    docs.symlink_to(tmp_path / "private")
    assert await found(query="zeppelin") == []


async def test_an_operation_is_read_by_its_bare_name_unless_a_skill_has_that(library):
    write_skills(library.skills, **{"task.cancel": "Mine"})
    assert (await library.read("task.create"))["id"] == "operation:task.create"
    assert (await library.read("task.cancel"))["description"] == "Mine"
    assert "instructions" in (await library.read("operation:docs.read"))["result_fields"]
    with_section = {"id": "operation:task.cancel", "section": "x"}
    assert await library.gateway.refusal("docs.read", with_section) == "invalid_arguments"


async def test_many_assets_do_not_crowd_out_the_references(library):
    assets = {f"assets/{number}.md": "" for number in range(120)}
    write(library.skills / "one", assets | {"SKILL.md": "One", "references/api.md": ""})
    main = await library.read("one")
    assert (main["references"][0], len(main["references"]), main["references_unlisted"]) == (
        "references/api.md",
        100,
        21,
    )


async def test_a_planet_called_user_takes_no_id_from_the_users_own_skills(library):
    write(library.user_home, {".claude/skills/a/SKILL.md": "Mine"})
    write(library.workspace, {"planets/user/skills/a/SKILL.md": "Theirs"})
    assert (await library.read("user:a"))["instructions"] == "Mine"
