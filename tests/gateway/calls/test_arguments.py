import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.calls import arguments
from gateway.calls.call import Role
from gateway.operations import registry
from gateway.operations.tasks.changes import CreateTask
from shared.base.errors import Code, Refusal

TASK = {"title": "t", "instructions": "x"}
MARK = "zzcanary"

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text().map(lambda text: text + MARK)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.just(MARK), inner), max_leaves=4)


def test_json_text_is_decoded_where_the_schema_wants_no_text():
    decoded = arguments.decode(
        '{"title": "5", "instructions": "{\\"a\\": 1}", "queue": "true", "timeout_seconds": "7"}', CreateTask
    )
    assert decoded == CreateTask(title="5", instructions='{"a": 1}', queue=True, timeout_seconds=7)


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        ({"title": "line\n"}, "arguments.title: expected string. One line"),
        ({"title": "x" * 201}, "(1 to 200 chars)"),
        ({"instructions": "a\0b"}, "No NUL"),
        ({"timeout_seconds": True}, "arguments.timeout_seconds: expected integer"),
        ({"priority": MARK}, "arguments.priority: expected one of high, low, normal"),
        ({"model": "--dangerous"}, "no leading dash"),
        ({"folder": "relative"}, "An absolute path"),
        ({MARK: 1}, "arguments: expected an object with no keys but"),
    ],
)
def test_a_hint_names_the_path_and_what_is_allowed_there(change, hint):
    with pytest.raises(Refusal) as refused:
        arguments.decode(TASK | change, CreateTask)
    assert hint in refused.value.hint


def test_a_missing_field_is_named():
    with pytest.raises(Refusal, match=r"arguments\.instructions: required"):
        arguments.decode({"title": "t"}, CreateTask)


@given(st.data())
def test_any_arguments_are_decoded_or_refused_without_being_repeated(data):
    kind = data.draw(st.sampled_from([found.arguments for found in registry.offered_to(Role.OPERATOR)]))
    given_arguments = data.draw(st.dictionaries(st.sampled_from([*kind.__struct_fields__, MARK]), values))
    try:
        outcome = arguments.decode(given_arguments, kind)
    except Refusal as refusal:
        outcome = refusal
    assert isinstance(outcome, kind) or (outcome.code is Code.INVALID_ARGUMENTS and MARK not in outcome.hint)
