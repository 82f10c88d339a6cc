"""How a run's command is to be started. Each step of `launch` adds to one plan."""

import os
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from shared.processes.child import ChildCommand
from shared.records.workers import RunSite
from shared.tasks.runs.metering import SpendAllowance
from worker.copies.copy import Host
from worker.logins.loans import Loan
from worker.providers.base import Provider
from worker.run.conversation import Conversation
from worker.run.workplaces import Workplace
from worker.sandbox import SANDBOX, Mount, SandboxView


@dataclass
class LaunchPlan:
    workplace: Workplace
    provider: Provider
    site: RunSite
    host: Host
    # What a step opens is closed with this, once the run's processes are gone.
    stack: AsyncExitStack
    terms: SpendAllowance | None = None

    # The surroundings, which `setup` has too.
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)

    # The agent: the command that starts its CLI, and what follows that.
    program: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    # The stage's folder, unless one is given here.
    start_folder: str | None = None
    stdin: Path = Path(os.devnull)
    # The variables that the CLI would have in the user's own home.
    users_variables: dict[str, str] = field(default_factory=dict)
    conversation: Conversation | None = None
    loan: Loan | None = None

    def command(self, argv: list[str]) -> ChildCommand:
        """The command that runs `argv` as the plan stands."""
        workplace = self.workplace
        start = self.start_folder or workplace.folder
        if not workplace.task.sandboxed:
            return ChildCommand(argv, self.stdin, start, self.variables)
        view = SandboxView(start, workplace.scratch, tuple(self.mounts), self.links, self.site.config.run_processes)
        # Seatbelt changes no folder. Bubblewrap does, and its own may exist only inside.
        folder = str(workplace.scratch.root) if SANDBOX.remaps else start
        return ChildCommand(SANDBOX.wrap(view, argv), self.stdin, folder, self.variables)
