import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.installation import secrets
from shared.telegram import connection_state, message_parts, settings


@given(st.text("a \n\N{ROCKET}é"), st.integers(2, 12))
def test_parts_fit_and_lose_nothing_but_blank_stretches(text, limit):
    found = message_parts.split(text, limit)
    assert all(part.strip() and message_parts.units(part) <= limit for part in found)
    assert "".join("".join(found).split()) == "".join(text.split())


def test_a_part_ends_with_a_line_where_it_can():
    assert message_parts.split("one two\nthree four", 12) == ["one two\n", "three four"]


def write(home, content):
    home.secrets.parent.mkdir(parents=True)
    home.secrets.write_bytes(content.encode())
    home.secrets.chmod(0o600)


def test_settings_are_read_as_people_type_them(home):
    write(
        home,
        '\ufeffexport TELEGRAM_BOT_TOKEN=" 1:a-b "\r\nTELEGRAM_CHAT_ID = @My_Group # ours\r\n'
        "TELEGRAM_ALLOWED_CHAT_IDS=-1001; 5, @Other_1,\r\nTELEGRAM_ALLOWED_USER_IDS='7 8'\r\n"
        "TELEGRAM_API_URL=http://[::1]:8081/\r\n",
    )
    found = settings.load(home)
    assert (found.token, found.api_url, found.approver_ids) == ("1:a-b", "http://[::1]:8081", {7, 8})
    assert [found.may_write_to(chat) for chat in ("@MY_GROUP", "-1001", "@other_1", "1001")] == [True] * 3 + [False]


@pytest.mark.parametrize(
    ("line", "state", "words"),
    [
        ("TELEGRAM_BOT_TOKEN=", "idle", "telegram setup"),
        ("TELEGRAM_CHAT_ID=", "idle", "TELEGRAM_CHAT_ID is not set"),
        ("", "ok", "chat 5, with buttons"),
        ("TELEGRAM_CHAT_ID=-5", "ok", "without buttons"),
        ("TELEGRAM_BOT_TOKEN=1:hush/../x", "problem", "TELEGRAM_BOT_TOKEN must be"),
        ("TELEGRAM_CHAT_ID=1:hush", "problem", "TELEGRAM_CHAT_ID must be"),
        ("TELEGRAM_ALLOWED_USER_IDS=7,@hush_hush", "problem", "numeric user ids"),
        ("TELEGRAM_API_URL=hush:8081", "problem", "TELEGRAM_API_URL must be"),
    ],
)
def test_the_check_names_what_is_missing_or_wrong_without_quoting_it(home, line, state, words):
    write(home, f"TELEGRAM_BOT_TOKEN=1:hush\nTELEGRAM_CHAT_ID=5\n{line}")
    found = connection_state.check(home)
    assert (found.state, words in found.detail) == (state, True)
    assert "hush" not in found.detail.replace(str(home.secrets), "")


def test_an_update_keeps_every_other_line_and_a_link(home, tmp_path):
    write(home, "# keys\nA='one $two'\n\n# the bot\nB=old\n\nB=older\nC=3")
    home.secrets.symlink_to(home.secrets.rename(tmp_path / "elsewhere"))
    secrets.update(home.secrets, {"B": "new"})
    assert secrets.read(home.secrets) == {"A": "one $two", "B": "new", "C": "3"}
    assert home.secrets.is_symlink()
    assert home.secrets.read_text().startswith("# keys\nA='one $two'\n\n# the bot\n")
