"""The parts of an ACP agent that need no process: its updates, and the files of its sessions."""

import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.installation.providers import KNOWN_ACP_PROGRAMS, AcpEntry
from shared.tasks.spec import Spec
from tests.support.repositories import write
from worker.base.output import Output
from worker.providers import provider_named
from worker.providers.acp import session_files
from worker.providers.acp.agent import AcpAgent
from worker.providers.acp.updates import Updates
from worker.providers.home_files import File
from worker.run import agent_home

SESSIONS = session_files.SessionFiles.matching(AcpAgent.session_pattern)
anything = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "content", "exit_code"]), inner)
    ),
    max_leaves=4,
)
updates = st.fixed_dictionaries(
    {"sessionUpdate": st.sampled_from(["agent_message_chunk", "tool_call", "tool_call_update", "plan"])},
    optional={
        "toolCallId": st.sampled_from("ab") | anything,
        "status": st.sampled_from(["pending", "in_progress", "completed", "failed"]) | anything,
        **dict.fromkeys(("kind", "title", "content", "rawInput", "rawOutput"), anything),
    },
)


def chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}


@given(st.lists(updates, max_size=8))
def test_after_any_updates_the_answer_is_what_was_said_since_the_last_tool_call(earlier):
    last = [{"sessionUpdate": "tool_call", "toolCallId": "last"}, chunk("Do"), chunk("ne.")]
    with closing(Output("/dev/null", echo=False)) as output:
        agent = AcpAgent(SimpleNamespace(spec=Spec("mine", "/", "normal", 1), has_private_home=True), output, [])
        reader = Updates(agent, own_denial="no")
        for update in (*earlier, *last):
            reader.read(update)
        reader.end_message()
        agent.record_success()
        assert (agent.conclude(0), output.result) == (None, "Done.")
    assert b"\\u0000" not in msgspec.json.encode((agent.report, agent.checkpoint))


def test_a_session_is_kept_without_links_and_put_back_through_none(tmp_path):
    first, second, outside = (tmp_path / name for name in ("first", "second", "outside"))
    write(outside, {"id-1.secret": "secret"})
    write(first, {".agent/id-1/log": "said", ".agent/other": "", ".cache/id-1": ""})
    (first / ".agent/id-1.link").symlink_to(outside / "id-1.secret")
    (first / ".linked").symlink_to(outside)
    SESSIONS.keep(first, "id-1", tmp_path / "kept")
    files = session_files.unpack(SESSIONS.find(tmp_path / "kept", "id-1"))
    assert files == {".agent/id-1/log": File(b"said")}

    second.mkdir()
    (second / ".agent").symlink_to(outside)
    agent_home.populate(second, SimpleNamespace(home_files=lambda *arguments: files), None, {})
    assert ((second / ".agent/id-1/log").read_text(), len(list(outside.iterdir()))) == ("said", 1)


def test_each_known_program_has_a_class_of_its_own():
    classes = {provider_named("mine", AcpEntry("mine", (f"/bin/{name}",))) for name in (*KNOWN_ACP_PROGRAMS, "other")}
    assert len(classes) == len(KNOWN_ACP_PROGRAMS) + 1


@pytest.mark.full
def test_the_worker_starts_without_importing_the_protocols_sdk():
    script = "import sys, worker.supervisor, worker.run.runner; sys.exit('acp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
