"""How a run's command is to be started. Each step of `launch` adds to one plan."""

import os
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from shared.processes import child
from shared.processes.child import Child, ChildCommand
from shared.records.workers import RunSite
from shared.tasks.runs.metering import SpendAllowance
from worker.copies.copy import Confinement
from worker.logins.access import ModelAccess, ProxyRoute
from worker.logins.loans import Loan
from worker.providers.base import Provider
from worker.proxy.model_calls import CallBudget
from worker.run.conversation import Conversation
from worker.run.network import RunNetwork
from worker.run.workplaces import Workplace
from worker.sandbox import SANDBOX, Mount, SandboxView
from worker.sandbox.view import SandboxNetwork


@dataclass
class LaunchPlan:
    workplace: Workplace
    provider: Provider
    site: RunSite
    confinement: Confinement
    # Whatever a step opens is put on this stack, which closes once the run's processes are gone.
    stack: AsyncExitStack
    # How the agent reaches its model. This is None if a CLI in the user's own home sees to that itself.
    access: ModelAccess | None = None
    allowance: SpendAllowance | None = None
    # This is set if the run's calls are to go through the proxy.
    budget: CallBudget | None = None
    # In a fix round, this tells the agent how the check failed.
    feedback: str | None = None

    # The surroundings, which the `setup` command gets too.
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    network: RunNetwork | None = None

    # The command that starts the agent's CLI, and the arguments that follow it.
    program: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    # The command starts in the workplace's folder, unless another is given here.
    start_folder: str | None = None
    stdin: Path | None = Path(os.devnull)
    # The variables that the CLI would have in the user's own home.
    users_variables: dict[str, str] = field(default_factory=dict)
    conversation: Conversation | None = None
    loan: Loan | None = None
    route: ProxyRoute | None = None
    # The first few distinct reasons for which the proxy has refused a call to the model.
    refusal_reasons: list[str] = field(default_factory=list)

    def start(self, argv: list[str]) -> AbstractAsyncContextManager[Child]:
        """Start `argv` with what the plan has so far. The process is held until it is released."""
        if self.network is None:
            return child.start(self._command(argv, SandboxNetwork()))
        return self.network.start(partial(self._command, argv), on_failure=self.provider.output.remark)

    def _command(self, argv: list[str], network: SandboxNetwork) -> ChildCommand:
        """Return the command that runs `argv` with what the plan has so far, in the sandbox if the task has one."""
        workplace = self.workplace
        start = self.start_folder or workplace.folder
        variables = self.network.with_proxy(self.variables) if self.network else self.variables
        if not workplace.task.sandboxed:
            return ChildCommand(argv, self.stdin, start, variables)
        view = SandboxView(
            folder=start,
            scratch=workplace.scratch,
            mounts=tuple(self.mounts),
            links=self.links,
            most_processes=self.site.config.run_processes,
            network=network,
        )
        # Seatbelt must be started in the run's folder. Bubblewrap goes there itself, and it may exist only inside.
        folder = str(workplace.scratch.root) if SANDBOX.remaps else start
        return ChildCommand(
            SANDBOX.wrap(view, argv), self.stdin, folder, variables, inherited=network.start_pipes or ()
        )
