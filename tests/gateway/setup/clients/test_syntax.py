import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.setup.clients.json_syntax import Json
from gateway.setup.clients.syntax import Uneditable
from gateway.setup.clients.toml_syntax import Toml

JSON, TOML = Json(allows_comments=True), Toml()
ENTRY = {"command": '/a "b"\\é/python', "args": ["-I", "mcp"], "env": {"SOLAR_HOME": "/x # y//z"}}
OTHER = {"command": "other", "args": [], "env": {}}

awkward = st.text(st.sampled_from('a é"\\/*{}[],:#\n'), max_size=6)
values = st.recursive(awkward | st.integers() | st.none(), lambda inner: st.dictionaries(awkward, inner, max_size=3))
tables = st.dictionaries(awkward, values, max_size=3)
comments = st.sampled_from(["", ' // a, "b" }\n', " /* {, */ "])


@given(tables, st.none() | tables, st.sampled_from([None, 2, "\t"]), comments, st.sampled_from(["\n", "\r\n"]))
def test_json_gets_every_byte_back_after_an_uninstall(settings, servers, indent, comment, newline):
    settings |= {} if servers is None else {"mcpServers": servers}
    text = f"{comment}{{{comment}{json.dumps(settings, indent=indent)[1:]}{comment}".replace("\n", newline)
    installed = JSON.edited(JSON.edited(text, OTHER, tidy=False), ENTRY, tidy=False)
    assert JSON.parse(installed) == settings | {"mcpServers": (servers or {}) | {"solar": ENTRY}}
    assert JSON.edited(installed, None, tidy=servers is None) == text


@given(st.permutations(["solar", "a", "b"]), comments, comments, comments)
def test_a_json_entry_is_removed_from_any_place_and_the_comments_around_it_stay(names, first, second, third):
    members = ",".join(f'{first}"{name}": {{}}{second}' for name in names)
    text = f'{{"mcpServers": {{{members}{third}}}}}'
    removed = JSON.edited(text, None, tidy=True)
    assert JSON.parse(removed) == {"mcpServers": {"a": {}, "b": {}}}
    assert (removed.count("//"), removed.count("/*")) == (text.count("//"), text.count("/*"))


TOML_PIECES = [
    "# a comment with [mcp_servers.solar]\n",
    "\n",
    '[profiles.x]  # mine\nnote = """\n[mcp_servers.solar]\ncommand = "\\""\n"""\n',
    "[mcp_servers.other]\nargs = [\n  ['a'], # ]\n  '''\n[x]'''',\n]\n",
    '[projects."/a]b"]\ntrust_level   =   "trusted"\n',
    "[[hooks.list]]\nrun = { a = '}' }\n",
    "[mcp_servers.solar-two.env]\nKEY = '#'\n",
]


@given(st.lists(st.sampled_from(TOML_PIECES), unique=True), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_toml_gets_every_byte_back_after_an_uninstall(pieces, newline, ends_its_line):
    text = ("".join(pieces) if ends_its_line else "".join(pieces).rstrip("\n")).replace("\n", newline)
    installed = TOML.edited(TOML.edited(text, OTHER, tidy=False), ENTRY, tidy=False)
    assert installed.startswith(text)
    assert tomllib.loads(installed)["mcp_servers"]["solar"] == ENTRY
    assert TOML.edited(installed, None, tidy=True) == text


@pytest.mark.parametrize(
    "old",
    [
        '[mcp_servers.solar]\ncommand = "old"\n\n[mcp_servers.solar.env]\nA = "b"\n',
        '[mcp_servers.solar.env]\nA = "b"\n[between]\n[ mcp_servers . "solar" ]\ncommand = "old"\n',
        '[mcp_servers.solar]\ncommand = "old"\nenv = { A = "b" }\n',
        '[mcp_servers]\nsolar = { command = "old", args = [] }\n',
        '[mcp_servers]\nsolar.command = "old"\nsolar.env.A = "b"\n',
    ],
)
def test_a_toml_entry_in_any_spelling_becomes_one_entry(old):
    before, after = 'model = "x" # mine\n', '\n# About the next one\n[mcp_servers.next]\ncommand = "n"\n'
    for entry in (ENTRY, None):
        text = TOML.edited(before + old + after, entry, tidy=True)
        assert tomllib.loads(text)["mcp_servers"].get("solar") == entry
        assert (text.startswith(before), after in text, "old" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("syntax", "text", "cause"),
    [
        (JSON, '{\n"a": "key",\n}', "line [23], .* a comma too many"),
        (JSON, "[]", "not a JSON object"),
        (JSON, '{"mcpServers": []}', "not a table of servers"),
        (JSON, "[" * 100_000, "nested too deeply"),
        (Json(allows_comments=False), "{ // why\n}", "line 1, column 3: a comment"),
        (TOML, "a = 1\nb = key", "line 2"),
        (TOML, 'mcp_servers = { other = { command = "key" } }', "inline"),
    ],
    ids=range(7),
)
def test_what_cannot_be_edited_is_refused_with_its_cause_and_none_of_its_content(syntax, text, cause):
    with pytest.raises(Uneditable, match=cause) as refused:
        syntax.edited(text, syntax.entry_in(text) or ENTRY, tidy=False)
    assert "key" not in str(refused.value)
