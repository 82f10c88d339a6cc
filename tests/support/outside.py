"""A small world of named hosts around the scripted model, all inside its network namespace."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import trustme

from tests.support import outside_servers

# Each process gets these two files in a mount namespace of its own, which keeps its working folder.
_WITH_NAMES = 'mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/resolv.conf" /etc/resolv.conf && exec "$@"'


class Outside:
    def __init__(self, solar, model):
        self._folder = solar.root / "model"
        self.www = self._folder / "www"
        self.www.mkdir()
        names = outside_servers.NAMES
        (self._folder / "hosts").write_text("".join(f"{address} {' '.join(names[address])}\n" for address in names))
        (self._folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        authority = trustme.CA()
        every_name = [name for address in names for name in names[address]]
        authority.issue_cert(*every_name).private_key_and_cert_chain_pem.write_to_path(self._folder / "server.pem")
        self.certificate = solar.root / "authority.pem"
        authority.cert_pem.write_to_path(self.certificate)
        for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            solar.environment[name] = str(self.certificate)

        ip = shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin")
        for address in names.keys() - {"127.0.0.1"}:
            assert solar.cli("address", "add", f"{address}/32", "dev", "lo", program=ip).returncode == 0
        solar.prefix = [*solar.prefix, "unshare", "--mount", "sh", "-c", _WITH_NAMES, str(self._folder)]
        arguments = ("-m", outside_servers.__name__, self._folder)
        server = solar.spawn(*arguments, program=sys.executable, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])
        assert server.stdout.readline() == b"listening\n"

    def arrivals(self, *places):
        """What has arrived at these places, or else at any."""
        log = self._folder / "arrivals.jsonl"
        entries = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        return [f"{entry['where']}: {entry['what']}" for entry in entries if not places or entry["where"] in places]
