"""How a run's command is to be started. Each step of `launch` adds to one plan."""

import os
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from shared.processes.child import ChildCommand
from shared.records.workers import RunSite
from shared.tasks.runs.metering import SpendAllowance
from worker.copies.copy import Confinement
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
    confinement: Confinement
    # Whatever a step opens is put on this stack, which closes once the run's processes are gone.
    stack: AsyncExitStack
    allowance: SpendAllowance | None = None

    # The surroundings, which the `setup` command gets too.
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)

    # The command that starts the agent's CLI, and the arguments that follow it.
    program: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    # The command starts in the workplace's folder, unless another is given here.
    start_folder: str | None = None
    stdin: Path = Path(os.devnull)
    # The variables that the CLI would have in the user's own home.
    users_variables: dict[str, str] = field(default_factory=dict)
    conversation: Conversation | None = None
    loan: Loan | None = None

    def command(self, argv: list[str]) -> ChildCommand:
        """Return the command that runs `argv` with what the plan has so far, in the sandbox if the task has one."""
        workplace = self.workplace
        start = self.start_folder or workplace.folder
        if not workplace.task.sandboxed:
            return ChildCommand(argv, self.stdin, start, self.variables)
        view = SandboxView(
            folder=start,
            scratch=workplace.scratch,
            mounts=tuple(self.mounts),
            links=self.links,
            most_processes=self.site.config.run_processes,
        )
        # Seatbelt must be started in the run's folder. Bubblewrap goes there itself, and it may exist only inside.
        folder = str(workplace.scratch.root) if SANDBOX.remaps else start
        return ChildCommand(SANDBOX.wrap(view, argv), self.stdin, folder, self.variables)
