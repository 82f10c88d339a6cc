"""Gemini CLI under `--acp`, with the login and the private home of the built-in provider.

Under ACP, Gemini reads a trusted project's settings for each session, with any hooks and servers in them. So here not
even a writer trusts the project. Gemini then asks before each edit or command, and Solar answers.
"""

from msgspec.structs import replace

from shared.installation.config import AcpConfig, ProviderConfig
from shared.tasks.model import Task
from worker.base.output import Output
from worker.logins.access import ModelAccess
from worker.providers.access import acp as access
from worker.providers.access import gemini as gemini_access
from worker.providers.acp.agent import AcpAgent, acp_config
from worker.providers.base import RunSettings
from worker.providers.gemini import TRANSCRIPTS, Gemini
from worker.providers.home_files import File, ReadAllowance
from worker.providers.homes import gemini as home


class GeminiOverAcp(AcpAgent):
    login = Gemini.login
    optional_hosts = Gemini.optional_hosts
    home_variables = Gemini.home_variables
    home_names = Gemini.home_names
    login_help = 'Run `gemini` once and sign in, or set `api = "gemini"` and put GEMINI_API_KEY in the secrets file.'
    own_denial = "denied by policy"

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        # Its transcripts also meter a run that cannot go through the proxy. It loads a session only from their folder.
        self.transcripts = replace(TRANSCRIPTS, must_be_put_back=task.has_private_home)

    @staticmethod
    def find_access(users_variables: dict[str, str], config: ProviderConfig) -> ModelAccess:
        if isinstance(config, AcpConfig) and config.api is not None:
            return access.find(users_variables, config)
        return gemini_access.find(users_variables)

    def arguments(self, settings: RunSettings) -> list[str]:
        model = self.model(settings)
        return [*super().arguments(settings), *home.arguments(settings), *([f"--model={model}"] if model else [])]

    def model_option(self, settings: RunSettings) -> None:
        """The model is on the command line."""

    def variables(self, settings: RunSettings) -> dict[str, str]:
        variables = access.variables(acp_config(settings), "gemini", settings.route)
        return variables | home.UNTRUSTED if settings.has_private_home else variables

    def start_folder(self, settings: RunSettings) -> str:
        return home.start_folder(settings)

    def home_files(
        self, settings: RunSettings, users_variables: dict[str, str], allowance: ReadAllowance
    ) -> dict[str, File]:
        return home.files(settings, users_variables, allowance, self.login_advice, is_trusted=False)
