import os
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.library import document
from gateway.library import index as index_module
from gateway.library.search import LibrarySearch
from shared.installation.config import SkillsConfig
from shared.installation.home import Home
from tests.support.repositories import write
from tests.support.skills import skill, write_skills

pytestmark = pytest.mark.anyio


async def test_skills_are_found_in_every_place_under_its_namespace(library):
    roots = ("core/skills", "skills", ".claude/skills", ".agents/skills", "planets/mars/skills", "planets/io/a/skills")
    for number, root in enumerate((*roots, "planets/io/node_modules/x/skills", "elsewhere")):
        write_skills(library.workspace / root, **{f"w{number}": "Find me"})
    for number, root in enumerate((".claude/skills", ".codex/skills", ".agents/skills", "team")):
        write_skills(library.user_home / root, **{f"u{number}": "Find me"})
    library.configure('[skills]\nroots = { team = "~/team" }')
    expected = ["io:w5", "mars:w4", "team:u3", "user:u0", "user:u1", "user:u2", "w0", "w1", "w2", "w3"]
    assert sorted(await library.ids("find", limit=10)) == expected
    assert not (await library.gateway.ok("capability.search", {"query": "find", "limit": 10}))["truncated"]


async def test_skills_in_categories_and_plugins_are_found_and_read(library):
    folders = ("web/test", "data/test", "lint/skills/fix", "market/plugins/git/skills/rebase", "drafts/new", "test")
    write_skills(library.skills, **dict.fromkeys((*folders, "test/examples/part", "web/node_modules/x"), "Find me"))
    write_skills(library.user_home / "plugin/skills", ship="Find me")
    (library.skills / "web/again").symlink_to("..")
    library.configure('[skills]\nroots = { team = "~/plugin" }\nexclude = ["drafts"]')
    expected = ["data/test", "lint/fix", "market/plugins/git/rebase", "team:ship", "test", "web/test"]
    assert sorted(await library.ids("find", limit=10)) == expected
    assert (await library.ids("web/test"))[0] == "web/test"
    assert (await library.read("lint/fix"))["folder"] == str(library.skills / "lint/skills/fix")


async def test_a_workspace_never_sees_the_skills_of_another(library, stranger):
    write_skills(library.skills, ours="Deploy the site")
    assert await library.ids("deploy") == ["ours"]
    assert (await stranger.ok("capability.search", {"query": "deploy"}))["results"] == []
    assert await stranger.refusal("docs.read", {"id": "ours"}) == "docs_refused"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("pdf reader", ["PDFReader"]),
        ("pdfreader", ["PDFReader"]),
        ("github", ["GitHub_triage"]),
        ("how do I rotate the log", ["tidy"]),
        ("cafe resume", ["french"]),
        (unicodedata.normalize("NFD", "RÉSUMÉ"), ["french"]),
        ("\N{FULLWIDTH LATIN SMALL LETTER P}\N{FULLWIDTH LATIN SMALL LETTER D}f", ["PDFReader"]),
        ("翻译", ["chinese"]),
        ("猫", ["japanese"]),
        ("スライドを作って", ["japanese"]),
        ("excel", ["japanese"]),
        ("보고서", ["korean"]),
        ("ОТЧЁТ", ["russian"]),
        ("अनुवाद", ["hindi"]),
        ("kuber", ["cluster"]),
        ("giraffe", []),
        ("?!", []),
    ],
)
async def test_words_are_found_however_they_are_written(library, query, expected):
    write_skills(
        library.skills,
        PDFReader="Open documents",
        GitHub_triage="Sort the issues",
        tidy="Rotating logs",
        french="Écrire un résumé au café",
        chinese="把英文文档翻译成中文",
        japanese="猫の写真とExcelからスライドを作成する",
        korean="주간 보고서를 작성합니다",
        russian="Недельный отчёт",
        hindi="हिंदी में अनुवाद करें",
        cluster="Manage Kubernetes",
    )
    assert await library.ids(query) == expected


async def test_an_exact_id_comes_first_then_a_name_and_a_body_counts_least(library):
    write_skills(library.skills, deploy="Ship it", louder="Deploy, deploy and deploy", **{"deploy-deploy": "Deploy"})
    write(library.skills, {"aside/SKILL.md": skill("Other things", "Then deploy. " * 50)})
    write_skills(library.user_home / ".claude/skills", deploy="Ship it")
    assert await library.ids("deploy") == ["deploy", "user:deploy", "deploy-deploy", "louder", "aside"]
    assert (await library.ids(" user:deploy "))[0] == "user:deploy"


async def test_a_long_body_does_not_bury_its_own_description(library):
    write(library.skills, {"long/SKILL.md": skill("Convert invoices", "Filler words go here. " * 5000)})
    write(library.skills, {"short/SKILL.md": skill("Send mail", "It may attach invoices.")})
    write_skills(library.skills, a="One", b="Two", c="Three", d="Four")
    assert await library.ids("invoices") == ["long", "short"]


async def test_a_word_that_is_in_every_body_is_still_found(library):
    write(library.skills, {f"s{number}/SKILL.md": skill("Plain", "boilerplate") for number in range(120)})
    assert len(await library.ids("boilerplate")) == 5


async def test_a_preferred_namespace_settles_a_tie_and_hides_nothing(library):
    for planet in ("earth", "mars"):
        write_skills(library.workspace / "planets" / planet / "skills", mail="Send mail")
    write_skills(library.skills, best="Send mail to a list of subscribers", a="One", b="Two", c="Three", d="Four")
    assert await library.ids("send", preferred_namespace="mars") == ["mars:mail", "earth:mail", "best"]
    assert await library.ids("mail", preferred_namespace="mars") == ["mars:mail", "earth:mail", "best"]
    assert (await library.ids("send to subscribers", preferred_namespace="mars"))[0] == "best"


async def test_exclusions_hold_in_both_tools(library):
    write_skills(library.user_home / ".claude/skills", **{"draft-a": "Secret plan", "final": "Secret plan"})
    write(library.skills, {"off/SKILL.md": "---\ndescription: Secret plan\nsync: False # not yet\n---\n"})
    assert sorted(await library.ids("plan")) == ["user:draft-a", "user:final"]
    library.configure('[skills]\nexclude = ["user:draft-*"]')
    unknown = await library.why_not("nothing")
    for hidden in ("user:draft-a", "off"):
        assert hidden not in await library.ids(hidden)
        assert await library.why_not(hidden) == unknown


async def test_pages_join_up_and_a_description_is_cut_at_a_word(library):
    write_skills(library.skills, **{f"s{number:02}": "Paint walls " * 40 for number in range(23)})
    seen, arguments = [], {"query": "paint", "limit": 50}
    while True:
        page = await library.gateway.ok("capability.search", arguments)
        seen += page["results"]
        assert (page["limit_capped"], page["truncated"]) == (True, len(seen) < 23)
        if not page["truncated"]:
            break
        arguments["cursor"] = page["next_cursor"]
    assert [found["id"] for found in seen] == [f"s{number:02}" for number in range(23)]
    assert seen[0]["description"] == ("Paint walls " * 10).strip() + "…"
    assert (await library.read("s00"))["description"] == ("Paint walls " * 40).strip()


async def test_linked_skills_are_found_but_a_link_serves_no_other_file(library, tmp_path):
    write_skills(store := tmp_path / "store", folder="Linked thing", file="Linked thing")
    write(tmp_path, {"diary.md": "Linked thing", "store/file/notes.md": "Notes"})
    for name in ("file", "leak", "pipe"):
        (library.skills / name).mkdir(parents=True)
    (library.skills / "folder").symlink_to(store / "folder")
    (library.skills / "file/SKILL.md").symlink_to(store / "file/SKILL.md")
    (library.skills / "leak/SKILL.md").symlink_to(tmp_path / "diary.md")
    (library.skills / "loop").symlink_to("loop")
    os.mkfifo(library.skills / "pipe/SKILL.md")
    assert await library.ids("linked") == ["file", "folder"]
    assert (await library.read("file"))["references"] == ["notes.md"]
    await library.why_not("leak")


async def test_only_what_changed_is_read_again_even_by_another_gateway(library, home, monkeypatch):
    monkeypatch.setattr(index_module, "_SETTLING_NANOSECONDS", 0)
    write_skills(library.skills, one="Apples", two="Pears", three="Plums")
    assert await library.ids("apples") == ["one"]
    loaded, load = [], document.load
    monkeypatch.setattr(document, "load", lambda path: loaded.append(path) or load(path))
    write_skills(library.skills, two="Apples too")
    shutil.rmtree(library.skills / "one")
    other = LibrarySearch(home, str(library.workspace), "skill")
    assert [entry.id for entry in other.search("apples", None, SkillsConfig()).entries] == ["two"]
    assert await library.ids("apples") == ["two"]
    assert loaded == [str(library.skills / "two/SKILL.md")]


@pytest.mark.parametrize("trouble", ["damaged", "unwritable"])
async def test_a_broken_index_file_changes_no_result(library, home, trouble):
    write_skills(library.skills, one="Apples")
    LibrarySearch(home, str(library.workspace), "skill").search("", None, SkillsConfig())
    (file,) = (home.root / "index").iterdir()
    if trouble == "damaged":
        file.write_bytes(b"junk" * 5000)
    else:
        shutil.rmtree(file.parent)
        file.parent.touch()
    assert await library.ids("apples") == ["one"]
    assert not file.exists()


async def test_an_index_that_nobody_has_used_for_a_month_is_removed(library, home):
    write(home.root / "index", {"old.sqlite": "", "old.npz": "", "recent.sqlite": ""})
    os.utime(home.root / "index/old.sqlite", (0, 0))
    await library.ids("anything")
    assert sorted(path.name[:6] for path in (home.root / "index").iterdir()) == ["recent", "skills"]


def test_any_query_is_only_words(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_skills(tmp_path / "skills", one="Zebra crossing")
    shelf = LibrarySearch(Home(tmp_path), str(tmp_path), "skill")
    syntax = st.sampled_from(['"', "'", "*", "(", ")", " AND ", " NOT ", "NEAR(", "name:", "^", "-", "+", "{", "\\"])

    @given(st.lists(syntax | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=6), max_size=12))
    def check(pieces):
        found = shelf.search(f"{''.join(pieces)} zebra", None, SkillsConfig())
        assert [entry.id for entry in found.entries] == ["one"]

    check()
    assert not caplog.records
