"""What is put in a private home, and what is not. The end-to-end tests show what the real CLIs make of it."""

import json
import os
import re
import tomllib
from contextlib import closing
from pathlib import PurePath
from types import SimpleNamespace

import anyio
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shared.tasks.spec import RunProfile, Spec
from tests.support.repositories import commit, git, write
from worker.base.failure import Failure
from worker.base.output import Output
from worker.logins.access import ProxyRoute
from worker.providers import PROVIDERS, home_files
from worker.providers.base import ProjectCopy, RunSettings
from worker.providers.homes import front_matter, instructions, settings
from worker.providers.homes.claude import rebase_patterns
from worker.providers.homes.sources import SetupFile
from worker.run import agent_home

SKILL = "---\nname: a\ndescription: Does it.\n---\nzzskill\n"


class Machine:
    def __init__(self, root):
        self.user, self.private, self.copy = root / "user", root / "private", root / "copy"
        self.checkout = self.user / "code" / "project"
        self.checkout.mkdir(parents=True)
        self.private.mkdir()

    def furnish(self, name="claude", profile=RunProfile.SCOPED_WRITE, route=None, **variables):
        """Returns all that the private home then holds, as one text."""
        if not self.copy.exists():
            commit(self.checkout)
            git(self.checkout, "clone", ".", self.copy)
        setting = RunSettings(
            profile=profile,
            sandboxed=True,
            can_nest_sandbox=True,
            folder=str(self.checkout),
            start_folder=str(self.checkout),
            other_folders=(),
            home=str(self.user),
            tmp="/tmp",
            owners_arguments=(),
            route=route,
            input_file=self.private / "input",
            project=ProjectCopy(str(self.checkout), self.copy, self.checkout),
        )
        with closing(Output("/dev/null", echo=False)) as self.output:
            provider = PROVIDERS[name](SimpleNamespace(spec=Spec(name, "/", "normal", 1)), self.output, [])
            agent_home.clear(self.private, provider)
            anyio.run(anyio.to_thread.run_sync, agent_home.populate, self.private, provider, setting, variables)
        return "\n".join(path.read_text() for path in self.private.rglob("*") if path.is_file())

    def markers(self, *arguments, **variables):
        return set(re.findall(r"zz([a-z]+)", self.furnish(*arguments, **variables)))

    def read(self, name):
        return (tomllib.loads if name.endswith(".toml") else json.loads)((self.private / name).read_text())


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(tmp_path)
    monkeypatch.setenv("HOME", str(made.user))
    return made


def link(folder, targets):
    for name, target in targets.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "agent", "agy"])
def test_what_a_setup_command_left_at_the_clis_names_is_removed_and_never_written_through(machine, name):
    write(machine.user, {"victim/settings.json": "mine"})
    first, *others = PROVIDERS[name].home_names
    link(machine.private, {first: machine.user / "victim"})
    write(machine.private, {f"{other}/hooks.json": "zzhook" for other in others} | {".cache/a": "zzkept"})
    assert machine.markers(name, RunProfile.ASK) == {"kept"}
    assert [(path.name, path.read_text()) for path in (machine.user / "victim").iterdir()] == [
        ("settings.json", "mine")
    ]


@pytest.mark.parametrize("profile", [RunProfile.ASK, RunProfile.SCOPED_WRITE])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_link_out_of_the_project_is_followed_only_if_it_is_the_users_own(machine, profile, is_tracked):
    dotfiles = machine.user / "dotfiles"
    write(dotfiles, {"a.md": "zzlocal", "skill/SKILL.md": SKILL, "skill/run.sh": "#!zzscript", "skill/.env": "zzkey"})
    link(dotfiles, {"skill/more.md": "../../diary.md"})
    write(machine.user, {"diary.md": "zzdiary", "token": "zzkey"})
    write(machine.checkout, {".gitignore": "" if is_tracked else "*.md\n.claude\n"})
    links = {"CLAUDE.local.md": dotfiles / "a.md", ".claude/skills/a": dotfiles / "skill", "CLAUDE.md": "../../token"}
    link(machine.checkout, links)
    assert machine.markers("claude", profile) == (set() if is_tracked else {"local", "skill", "script"})
    assert os.access(machine.private / ".claude/skills/a/run.sh", os.X_OK) is not is_tracked


def test_a_tracked_link_cannot_borrow_one_of_the_users(machine):
    write(machine.user, {"notes/diary.md": "zzdiary"})
    write(machine.checkout, {".gitignore": "notes\n", ".claude/CLAUDE.md": "zzroot @../notes/diary.md"})
    link(
        machine.checkout, {"notes": machine.user / "notes", "CLAUDE.md": "notes/diary.md", ".claude/rules": "../notes"}
    )
    assert machine.markers() == {"root"}


def test_an_import_reaches_what_the_run_may_see_and_the_users_own_notes(machine):
    imports = (
        "@package.json, **@my\\ notes.md** @ignored.md#part @CLAUDE.md @local.yml @.claude/settings.local.json "
        "@.env @.git/description `@quoted.md` <!-- @quoted.md -->\n```\n@quoted.md\n```\n@pipe.md @nul\x01.md"
    )
    ignored = {"ignored.md": "zzignored", "local.yml": "zzkey", ".claude/settings.local.json": "zzkey"}
    tracked = {"package.json": "zzpackage", "my notes.md": "zznotes", "quoted.md": "zzquoted", ".env": "zzkey"}
    commit(machine.checkout, {"CLAUDE.md": imports, ".gitignore": "\n".join([*ignored, "pipe.md"])} | tracked | ignored)
    write(machine.checkout, {".git/description": "zzkey"})
    os.mkfifo(machine.checkout / "pipe.md")
    assert machine.markers() == {"package", "notes", "ignored"}


def test_a_writer_follows_its_branch_and_a_reader_the_checkout(machine):
    write(machine.checkout, {"CLAUDE.md": "zzbranch"})
    machine.furnish()
    write(machine.checkout, {"CLAUDE.md": "zzcheckout"})
    assert (machine.markers(), machine.markers("claude", RunProfile.ASK)) == ({"branch"}, {"checkout"})


def test_claude_gets_the_users_files_above_a_project_and_agents_md_only_where_it_has_none_of_its_own(machine):
    write(machine.user, {"code/CLAUDE.md": "zzabove @~/notes.md @~/.ssh/config", "notes.md": "zznotes"})
    write(machine.user, {".ssh/config": "zzkey"})
    write(machine.checkout, {"AGENTS.md": "zzagents"})
    assert machine.markers() == {"above", "notes", "agents"}
    write(machine.checkout, {"CLAUDE.md": "zzown"})
    commit(machine.user / "code")
    assert machine.markers() == {"own"}


def test_the_names_that_settings_give_to_instruction_files_are_honoured(machine):
    write(machine.user, {".codex/config.toml": 'project_doc_fallback_filenames = ["TEAM.md"]'})
    names = json.dumps({"context": {"fileName": ["TEAM.md", "../../diary.md"]}})
    write(machine.checkout, {"TEAM.md": "zzteam", ".gemini/settings.json": names})
    write(machine.user, {"diary.md": "zzdiary"})
    assert (machine.markers("codex"), machine.markers("gemini", RunProfile.ASK)) == ({"team"}, {"team"})
    assert machine.read(".gemini/settings.json")["context"]["fileName"] == ["TEAM.md", "GEMINI.md"]


def test_nothing_that_makes_a_program_of_a_skill_or_a_subagent_is_copied(machine):
    hooks = (
        "---\r\nname: zzname\r\n'hooks': zzhook\r\nmcpServers:\r\n- zzserver\r\npermissionMode: zzmode\r\n---\r\nzzbody"
    )
    role = 'name = "zzname"\ndescription = "zzbody"\n[mcp_servers.zzserver]\ncommand = "a"'
    names = (".claude/skills/a/SKILL.md", ".claude/agents/a.md", ".claude/commands/a.md", ".gemini/agents/a.md")
    write(machine.user, dict.fromkeys(names, f"\ufeff{hooks}") | {".codex/agents/a.toml": role})
    write(machine.user, {".claude/skills/a/.claude-plugin/plugin.json": "zzplugin"})
    assert [machine.markers(name) for name in ("claude", "codex", "gemini")] == [{"name", "body"}] * 3


def test_a_huge_set_up_costs_its_extras_first_and_the_log_says_so(machine):
    write(machine.user, {f".claude/skills/a/data/{number}": "" for number in range(home_files.MOST_FILES)})
    write(machine.user, {".claude/skills/a/SKILL.md": "", ".claude/skills/b/SKILL.md": SKILL})
    link(machine.user, {".claude/skills/a/loop": "..", ".claude/rules/self.md": "self.md"})
    assert machine.markers() == {"skill"}
    assert len(list(machine.private.rglob("data/*"))) < home_files.MOST_FILES
    assert "too large, so it lacks these" in machine.output.last_remarks


def test_the_users_model_is_taken_and_nothing_about_its_endpoint(machine):
    claude = {"model": "us.anthropic.claude", "env": {"CLAUDE_CODE_USE_BEDROCK": "1", "TOKEN": "zzkey"}}
    write(machine.user, {".claude/settings.json": json.dumps(claude)})
    write(machine.user, {".codex/config.toml": 'model = "qwen"\nmodel_provider = "zzprovider"'})
    assert machine.markers() | machine.markers("codex") == set()
    assert machine.read(".claude/settings.json")["model"] == "us.anthropic.claude"
    assert machine.read(".codex/config.toml")["model"] == "qwen"


def test_a_login_is_found_in_a_moved_folder_and_its_key_stays_out_of_the_home(machine):
    write(machine.user, {"moved/.gemini/oauth_creds.json": "{}", "moved/.claude.json": '{"primaryApiKey": "zzkey"}'})
    assert PROVIDERS["gemini"].login.read({"GEMINI_CLI_HOME": f"{machine.user}/moved"}) == {}
    moved = {"CLAUDE_CONFIG_DIR": f"{machine.user}/moved"}
    assert (PROVIDERS["claude"].find_access(moved, ()).key.value, machine.markers(**moved)) == ("zzkey", set())


def test_a_gemini_writer_with_no_key_is_told_how_to_log_in(machine):
    write(machine.user, {".gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'})
    with pytest.raises(Failure, match="has none"):
        machine.furnish("gemini")
    write(machine.user, {".gemini/.env": 'export GEMINI_API_KEY="zzkey"\nOTHER=zzother'})
    assert PROVIDERS["gemini"].find_access({}, ()).key.value == "zzkey"
    assert machine.markers("gemini", route=ProxyRoute("http://127.0.0.1:1", "placeholder")) == set()


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("claude", ".claude/settings.json", '{"model": "sonnet",}'),
        ("codex", ".codex/config.toml", "model = sonnet"),
        ("gemini", ".gemini/settings.json", '{"model": {"name": 3}}'),
    ],
)
def test_the_users_broken_settings_are_named_and_empty_ones_are_none(machine, name, file, content):
    write(machine.user, {file: "\ufeff\r\n"})
    machine.furnish(name)
    write(machine.user, {file: content})
    with pytest.raises(Failure, match=f"{file} cannot be read"):
        machine.furnish(name)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("agent", ".cursor/hooks.json"),
        ("agent", ".cursor/mcp.json"),
        ("agent", ".claude/settings.json"),
        ("agy", ".agents/hooks.json"),
        ("agy", ".agents/mcp_config.json"),
    ],
)
def test_a_cli_that_cannot_be_kept_from_a_repositorys_programs_does_not_start_there(machine, name, file):
    write(machine.checkout, {".claude/settings.json": '{"model": "sonnet"}', ".cursor/rules/a.mdc": ""})
    write(machine.user, {".cursor/skills/a/SKILL.md": SKILL, ".gemini/GEMINI.md": "zzskill"})
    assert machine.markers(name) == {"skill"}
    write(machine.copy, {file: '{"hooks": {}}'})
    with pytest.raises(Failure, match=file):
        machine.furnish(name)


@pytest.mark.parametrize(
    ("pattern", "home", "expected"),
    [
        ("packages/web/src/**", ".", ["src/**"]),
        ("packages/*/src/*.ts", ".", ["src/*.ts"]),
        ("packages/api/**", ".", []),
        ("packages/**/*.ts", ".", ["**/*.ts"]),
        ("packages/web", ".", ["**"]),
        ("*.ts", ".", ["**/*.ts"]),
        ("./src/**", "packages/web", ["src/**"]),
        ("*.ts", "packages/web/[id]", ["?id?/**/*.ts"]),
    ],
)
def test_a_rules_paths_are_taken_from_the_current_folder(pattern, home, expected):
    assert rebase_patterns([pattern], PurePath(home), PurePath("packages/web")) == expected


def texts(*pieces):
    return st.lists(st.sampled_from(pieces)).map("".join)


@given(*[texts("`", "```", "~~~", "\n", "\r", " ", "@a", "<!--")] * 2)
def test_no_text_gets_out_of_its_block(name, content):
    block = instructions.block(SetupFile(PurePath(name), None, content))
    assert [token.type for token in MarkdownIt().parse(f"{block}\n\n{block}")] == ["fence", "fence"]


@given(texts("name", "hooks", '"hooks"', ": ", ":", "a", " ", "\n", "\r", "\x85", "- ", "? ", "{", "}", "#", "---\n"))
def test_no_spelling_gets_a_dropped_key_past_a_yaml_parser(text):
    kept = front_matter.keep_only({"name"}, f"---\n{text}\n---\n").decode()
    try:
        parsed = yaml.safe_load(kept.split("---")[1])
    except yaml.YAMLError:
        parsed = None
    assert not isinstance(parsed, dict) or "hooks" not in parsed


@given(st.dictionaries(*[texts("/", "*", '"', "\\", "\n", "a")] * 2))
def test_comments_are_removed_from_json_and_strings_are_not(values):
    assert settings.from_json(f'/* "a\n */{json.dumps(values)} // "b', dict) == values
