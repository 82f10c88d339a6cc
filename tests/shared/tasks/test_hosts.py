import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.tasks import hosts

ALLOWED = hosts.normalize([" PyPI.org.", "*.example.com", "git.test:8443", "127.0.0.1:5432", "pypi.org"])


def test_entries_are_kept_in_one_spelling():
    assert ALLOWED == ("*.example.com", "git.test:8443", "localhost:5432", "pypi.org")


@pytest.mark.parametrize(
    "entry",
    [
        "",
        "https://pypi.org",
        "pypi.org/simple",
        "localhost",
        "a*.com",
        "*.*",
        "a:0",
        "a:99999",
        "a b",
        "é.com",
        "a\n.com",
    ],
)
def test_a_malformed_entry_is_refused(entry):
    with pytest.raises(ValueError, match="localhost:5432"):
        hosts.normalize([entry])


def test_a_connection_is_allowed_only_by_its_whole_name_and_any_port_that_is_given():
    allowed = [("pypi.org", 443), ("pypi.org", 80), ("a.b.example.com", 443), ("git.test", 8443), ("127.0.0.1", 5432)]
    refused = [("a.pypi.org", 443), ("example.com", 443), ("notexample.com", 443), ("git.test", 443), ("localhost", 22)]
    assert [address for address in allowed + refused if hosts.allows(ALLOWED, *address)] == allowed


NAMES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=3).map(".".join)
ENTRIES = st.tuples(st.sampled_from(["", "*."]), NAMES, st.sampled_from(["", ":1", ":2"])).map("".join) | st.just("*")


@given(ENTRIES, ENTRIES, NAMES, st.sampled_from([1, 2]))
def test_an_entry_that_another_covers_allows_no_more_than_that_one(wide, narrow, name, port):
    if hosts.covers([wide], narrow) and hosts.allows([narrow], name, port):
        assert hosts.allows([wide], name, port)
    assert hosts.covers([wide], wide)
