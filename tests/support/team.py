"""`solar serve` on loopback: in this process for its rules, and as a process of its own for the rest."""

import json
import subprocess

from shared.spend.team import digest_of, members, new_secret
from tests.support.installation import Installation

# No test may reach this machine's keychain.
NO_KEYCHAIN = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Team:
    """`owner` is the operator on the server's own machine."""

    def __init__(self, url, owner, http):
        self.url, self.owner, self.http = url, owner, http

    async def key(self, project=None, **more):
        secret = new_secret("sk_proj_")
        await self.owner.ok("key.create", {"digest": digest_of(secret)} | more, caller=self.owner.within(project))
        return secret

    async def project(self, name, usd=100):
        return (await self.owner.ok("budget.set", {"limit_usd": usd}, caller=self.owner.within(name)))["project_id"]

    async def invite(self, email, role="member"):
        token = new_secret("si_")
        await self.owner.ok("team.invite", {"email": email, "role": role, "digest": digest_of(token)})
        return token

    async def login(self, role="member", email=None):
        """With no password, since hashing one is slow on purpose."""
        invitation = await self.invite(email or f"{role}@example.com", role)
        member = await self.owner.store.write(members.join, digest_of(invitation), None, "00:")
        await self.owner.store.write(members.sign_in, member.id, digest_of(token := new_secret("sl_")))
        return token

    async def post(self, path, token, body=None, additions=None):
        headers = bearer(token) | ({} if additions is None else {"solar-additions": json.dumps(additions)})
        return await self.http.post(f"/api/v1{path}", headers=headers, json=body)

    async def get(self, path, token):
        return await self.http.get(f"/api/v1{path}", headers=bearer(token))


class Served(Installation):
    """Another installation, in the same network as `solar`, that serves its ledger."""

    def __init__(self, solar, *arguments):
        super().__init__(solar.root / "server")
        solar.cleanup.enter_context(self.cleanup)
        solar.environment |= NO_KEYCHAIN
        self.prefix = solar.prefix
        self.start("--port=0", *arguments)

    def start(self, *arguments):
        self.process = self.spawn("serve", *arguments, stdout=subprocess.PIPE)
        self.url = self.process.stdout.readline().decode().strip()
        assert self.url.startswith("http")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0

    def start_again(self):
        self.start(f"--port={self.url.rpartition(':')[2]}")

    def admit(self, solar, *project):
        """From here on, that installation uses this ledger. Returns its key."""
        made = self.data(*project, "key", "create")
        solar.environment |= {"SOLAR_API_URL": self.url, "SOLAR_API_KEY": made["key"]}
        return made
