import itertools

import pytest

from shared.base.errors import Code, Refusal
from shared.tasks import states
from shared.tasks.states import Event, Status

MAY_GO_TO = {
    "draft": {"planned", "queued", "archived"},
    "planned": {"draft", "queued", "archived"},
    "queued": {"active", "draft", "cancelled", "archived"},
    "active": {"queued", "completed", "error", "cancelled"},
    "completed": {"queued", "archived"},
    "error": {"queued", "draft", "archived"},
    "cancelled": {"queued", "archived"},
    "archived": set(),
}


def test_the_table_allows_exactly_these_moves():
    reached = {status: set() for status in Status}
    for event, status in itertools.product(states.TRANSITIONS, Status):
        if status in states.TRANSITIONS[event]:
            reached[status] |= {states.status_after(event, status)} - {status}
        else:
            with pytest.raises(Refusal) as refused:
                states.status_after(event, status)
            assert refused.value.code is Code.TASK_STATE_REFUSED
    assert reached == MAY_GO_TO


def test_every_event_but_creation_has_a_row():
    assert set(Event) - set(states.TRANSITIONS) == {Event.CREATED}
