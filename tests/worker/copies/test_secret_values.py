import pytest

from tests.support.repositories import commit, write
from worker.copies.secret_guard import SecretGuard

pytestmark = pytest.mark.anyio

VALUE = "zz0123456789+/abcdef"


async def exposure(folder, data):
    found = await SecretGuard(folder).check(data.encode(), "It")
    return found and found.message


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize(
    ("path", "content"),
    [
        (".env", f"\ufeffAPI_KEY={VALUE}\r\n"),
        ("deep/er/prod.env", f"export  API_KEY = '{VALUE}' # mine\n"),
        ("secrets.yaml", f"service:\n  API_KEY: {VALUE}\n"),
        ("credentials.json", f'{{"a":{{"API_KEY":"{VALUE}"}}}}'),
        ("service-account.json", f'{{"API_KEY": "-----BEGIN-----\\n{VALUE}\\n-----END-----"}}'),
        (".aws/config", f"[default]\nAPI_KEY = {VALUE}\n"),
    ],
)
async def test_a_value_is_found_however_its_file_is_written(tmp_path, is_repository, path, content):
    if is_repository:
        commit(tmp_path, {".gitignore": "*.env\n"})
    write(tmp_path, {path: content})
    assert f"API_KEY in {path}" in await exposure(tmp_path, f"...{VALUE}...")


@pytest.mark.parametrize(
    "line",
    [
        *(f"{name}={VALUE}" for name in ("DB_PASS", "PGPASSWORD", "SECRET_KEY_BASE", "apiKeyForProd", "KEY2")),
        *(f"API_KEY={value}" for value in (f"{VALUE}#mine", f"{VALUE};", f"`{VALUE}`", f'"Bearer {VALUE}"')),
    ],
)
async def test_the_usual_names_and_spellings_are_found(tmp_path, line):
    write(tmp_path, {".env": line})
    assert await exposure(tmp_path, f"...{VALUE}...")


async def test_a_password_in_a_url_and_a_private_key_on_several_lines_are_found(tmp_path):
    lines = ["A" * 64, "zz" * 16 + "+/09" * 8, "tail=="]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    write(tmp_path, {".env": f'DATABASE_URL=postgres://app:zz0123456789abcdef@db/app\nSIGNER="{key}"'})
    assert "a URL's password in .env" in await exposure(tmp_path, "zz0123456789abcdef")
    assert "a private key in .env" in await exposure(tmp_path, "\n-".join(lines))


@pytest.mark.parametrize(
    "line",
    [
        *(f"{name}={VALUE}" for name in ("REGION", "TOKEN_URL", "PUBLIC_KEY", "KEYCLOAK", "TOKENIZER", "BYPASS")),
        *("KEY=short", "SSH_KEY=~/.ssh/id_ed25519_for_work", "SSH_KEY=/srv/deploy/keys/id_ed25519"),
        *("PASSWORD_RESET_REDIRECT=http://localhost:3000", "PASSWORD_RESET_FROM=noreply@example.com"),
        *("API_KEY=your-api-key-here", "SECRET_KEY=change-me-in-production", "TOKEN=00000000000000000000"),
    ],
)
async def test_what_is_short_or_a_placeholder_or_only_points_to_a_secret_stops_no_run(tmp_path, line):
    write(tmp_path, {".env": line})
    assert await exposure(tmp_path, line) is None


async def test_a_value_is_found_as_json_escapes_it_and_across_the_parts_of_a_long_file(tmp_path):
    write(
        tmp_path,
        {".env": "PASSWORD='zz\"quoted\" and élan 123'", "long": "x" * (2**20 - 5) + 'zz"quoted" and élan 123'},
    )
    assert await exposure(tmp_path, r'"zz\"quoted\" and \u00e9lan 123"')
    guard = SecretGuard(tmp_path)
    await guard.load()
    with (tmp_path / "long").open("rb") as file:
        assert guard.origins_in_file(file) == {"the value of PASSWORD in .env"}
