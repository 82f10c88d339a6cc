"""Every refusal that Solar can give: one table of codes, and one exception that carries a code."""

from enum import Enum, IntEnum, unique


class Exit(IntEnum):
    """The command line's exit status."""

    FAILED = 1
    USAGE = 2
    AUTHENTICATION = 3
    DENIED = 4
    NOT_FOUND = 5


_WRONG_SERVER = "Check --api-url."
_SIGN_IN = "The user can run `login`, or set SOLAR_API_KEY."
_RECORD_AGAIN = "data stands. Report the call again under the same call_id, which is charged once."


@unique
class Code(Enum):
    """A refusal's fixed message, its default hint and its exit status. Callers see the name in lower case."""

    # The call itself
    UNKNOWN_TOOL = "There is no such tool.", "Use solar_search, solar_docs or solar_execute.", Exit.USAGE
    TOOL_RENAMED = "This tool has a new name. Nothing was executed.", "Call data.replacement instead.", Exit.USAGE
    UNKNOWN_OPERATION = "There is no such operation.", "solar_search with scope=operations lists them.", Exit.NOT_FOUND
    UNKNOWN_RESOURCE = "There is no such resource.", "solar_search with scope=resources lists them.", Exit.NOT_FOUND
    UNKNOWN_SECTION = "There is no such section.", "Omit section to list the titles.", Exit.NOT_FOUND
    INVALID_ARGUMENTS = "The arguments do not match the schema.", "Read the schema with solar_docs.", Exit.USAGE
    SERVICE_BUSY = "Too many calls are waiting.", "Nothing was started. Try again shortly."
    OPERATION_DEADLINE = (
        "The call ran out of time.",
        "Try again. For a change, send the same operation_id, so that it happens at most once.",
    )
    PAGE_LIMIT = (
        "There are more pages than one call reads.",
        "data has those that were read. Go on from recovery.cursor.",
    )
    RESULT_SIZE_LIMIT = "The result is too large to return.", "Ask for less. Any change that the call made stands."
    OPERATION_FAILED = "Solar failed unexpectedly.", "The server's standard error has details under this trace_id."

    # The journal
    OPERATION_CONFLICT = "This operation_id belongs to a different call.", "Get a fresh one from operation.new."
    OPERATION_NOT_FOUND = (
        "Nothing is recorded under this operation_id.",
        "The call may still be on its way. Resubmit it with its arguments and the same operation_id.",
        Exit.NOT_FOUND,
    )
    OPERATION_EXPIRED = (
        "This operation_id is more than 24 hours old.",
        "Check whether the work was done, then get a fresh id from operation.new.",
    )
    OPERATION_IN_FUTURE = "This operation_id is dated in the future.", "Get a fresh one from operation.new."
    OPERATION_IN_PROGRESS = "This operation is still under way.", "Ask again shortly, with the same operation_id."
    OUTCOME_UNKNOWN = "The change may or may not have been made.", "Resubmit it with the same operation_id."

    # Consent
    APPROVAL_REQUIRED = "A person must approve this call.", "Ask the user to approve it in a terminal.", Exit.DENIED
    APPROVAL_DECLINED = "The call was not approved.", "A person refused it. Do not ask again unprompted.", Exit.DENIED
    APPROVAL_PENDING = "Nobody has answered this approval yet.", "Repeat the call once someone has.", Exit.DENIED
    APPROVAL_UNKNOWN = "There is no such approval.", "Repeat the call without approval_id to ask for one.", Exit.DENIED
    APPROVAL_CONSUMED = "This approval has been used.", "Check the outcome before asking again.", Exit.DENIED
    APPROVAL_EXPIRED = "This approval has expired.", "Repeat the call without approval_id to ask again.", Exit.DENIED
    APPROVAL_SCOPE_MISMATCH = (
        "This approval is for a different call.",
        "Repeat the approved call exactly, or omit approval_id to ask for this one.",
        Exit.DENIED,
    )
    NOTHING_PENDING = (
        "Nothing waits for consent under this id.",
        "`approve` with no id lists what does.",
        Exit.NOT_FOUND,
    )
    NOTHING_TO_REVOKE = (
        "No unspent approval has this id.",
        "`approvals` lists them. What waits is for `deny`.",
        Exit.NOT_FOUND,
    )
    TERMINAL_REQUIRED = "Consent needs a person at a terminal.", "Type this command in a terminal.", Exit.DENIED
    NESTED_CALLER = "A running task may only read.", "Say in your answer what should happen next.", Exit.DENIED

    # Telegram
    TELEGRAM_NOT_CONFIGURED = "Telegram is not set up.", "The user can run `telegram setup` in a terminal."
    EXTERNAL_COMMUNICATION_REFUSED = "Solar may not write to this chat.", "Use the configured chat.", Exit.DENIED
    TELEGRAM_FAILED = "Telegram did not take the request.", "Nothing was sent."

    # Actions
    SKILL_NOT_REGISTERED = "No action skill has this name.", "solar://delegations lists them.", Exit.DENIED
    ACTION_NOT_ALLOWED = "The skill has no such action.", "solar://delegations lists its actions.", Exit.DENIED
    MANDATE_DENIED = "No live mandate allows this now.", "solar://delegations shows how it stands.", Exit.DENIED
    MANDATE_MISMATCH = "The skill is registered under another mandate.", "Leave mandate out.", Exit.DENIED
    MANDATE_NOT_STOPPED = "Failures have stopped no such mandate.", "`mandate list` shows them.", Exit.NOT_FOUND
    ACTION_FAILED = "The action did not succeed.", "Check what it did before running it again."

    # Tasks
    TASK_NOT_FOUND = "There is no such task.", "List the tasks to find its id.", Exit.NOT_FOUND
    TASK_AMBIGUOUS = "More than one id starts this way.", "Give more of the id.", Exit.USAGE
    TASK_CHANGED = "The task has changed since it was read.", "Read it again and pass its current row_version."
    TASK_STATE_REFUSED = "The task's status does not allow this.", "Read the task; its `next` says what is possible."
    TASK_ACTIVE_IMMUTABLE = "A running task cannot be edited.", "Create a new task with revises_task_id."
    TASK_NOT_EDITABLE = "A finished task cannot be edited.", "Create a new task with revises_task_id."
    TASK_AUTHORIZATION_NOT_REQUIRED = "The task is not waiting for consent.", "Call task.wait for its result."
    TASK_TOO_NEW = (
        "A task has a setting that this version of Solar does not know.",
        "Upgrade Solar and restart it. This version can still show, cancel and archive the task.",
    )
    NO_CHANGES = "The update changes nothing.", "Give at least one field with a new value."
    RUN_NOT_FOUND = "The task has no such run.", "Omit attempt to read the latest run.", Exit.NOT_FOUND
    LOG_ELSEWHERE = "A log stays on the machine that ran the task.", "view=result can be read from any machine."
    CLAIM_LOST = "This run no longer holds its claim.", "Read the task to see how the run was recorded."
    FOLDER_INVALID = (
        "The task has no folder to run in.",
        "folder: the absolute path of a folder that exists.",
        Exit.USAGE,
    )
    PROVIDER_UNAVAILABLE = (
        "No agent is installed to be the default provider.",
        "Name a provider, install claude, codex or gemini, or set default_provider in config.toml.",
    )

    ACCESS_POLICY_INVALID = "The declared access is not valid.", "Read the schema with solar_docs.", Exit.USAGE
    REVIEW_INPUT_INVALID = "The review's inputs are not valid.", "Read the schema with solar_docs.", Exit.USAGE

    SCHEDULE_INVALID = "The schedule is not valid.", "Read the schema with solar_docs.", Exit.USAGE
    DEPENDENCY_INVALID = "The task cannot depend on that.", "Read the schema with solar_docs.", Exit.USAGE
    CONTINUATION_INVALID = "There is no such conversation to go on with.", "Create a task of its own.", Exit.USAGE

    # Landing
    NOTHING_TO_LAND = "The task has no work on a branch.", "Only a worktree task that changed something has any."
    ALREADY_LANDED = "This work has already landed.", "Nothing was changed."
    LANDING_REFUSED = "The work cannot be landed as it is.", "Nothing was changed."
    MERGE_CONFLICT = "The work conflicts with what is there now. Nothing was changed.", "A reply can mend that."
    CHECK_FAILED = "The check fails on the combined result. Nothing was changed.", "A reply can mend that."
    CHECKOUT_IN_THE_WAY = "Your checkout is in the way. Nothing was changed.", "Commit or stash, then land again."
    NOT_LANDED = "The landing did not happen.", "It was interrupted first. Land it again, with a new operation_id."
    PULL_REQUEST_FAILED = "No pull request was opened.", "The end of the task's log says why."

    # Repositories
    NO_REPOSITORY = "This folder is in no git repository.", "Run it in one that has a commit.", Exit.USAGE
    NOT_TRUSTED = "This repository is not trusted.", "`approvals` lists those that are.", Exit.NOT_FOUND
    NO_CHECK_FOUND = "Solar found no tests that it knows how to run.", "Name the command with --check.", Exit.USAGE
    TRIAL_FAILED = (
        "The check could not be tried, so nothing was written.",
        "Name commands that work with --setup and --check, and what they must reach with --hosts.",
    )

    # The pool
    POLICY_INVALID = "The pool's policy is not valid.", "Make a new proposal.", Exit.USAGE
    PROPOSAL_MISSING = "No policy is proposed.", "Call async_execution.propose first.", Exit.NOT_FOUND
    PROPOSAL_CHANGED = "The proposal is not the one named, or is out of date.", "Call async_execution.propose again."

    # Spend
    PROJECT_NOT_FOUND = (
        "There is no such project.",
        "list_projects shows them, and `budget set` makes one. Check --project, SOLAR_PROJECT_ID and default_project.",
        Exit.NOT_FOUND,
    )
    BUDGET_DENIED = "The budget has no room for this.", "budget_status shows the limits.", Exit.DENIED
    RESERVATION_NOT_FOUND = (
        "This project has no such reservation.",
        "If the call was made, report it with record_call.",
        Exit.NOT_FOUND,
    )
    AGENT_RUN_NOT_FOUND = "There is no such agent run.", "list_agent_runs shows them.", Exit.NOT_FOUND
    AMBIGUOUS_AGENT_RUN = "More than one run has this name.", "Give its id, from list_agent_runs.", Exit.USAGE
    RUN_NOT_STOPPABLE = "These calls named no run, so there is none to stop.", "Set a hard limit instead."
    RULE_NOT_FOUND = "No one rule has this key.", "`budget rule list` shows the keys.", Exit.NOT_FOUND
    ACCOUNT_ALERT_NOT_FOUND = "The account has no alert.", "`budget account-alert set USD` sets one.", Exit.NOT_FOUND
    RULE_INVALID = "The rule or limit is not valid.", "See the command's --help.", Exit.USAGE
    UNKNOWN_MODEL = "The model has no price.", "The owner can give it one with `prices set`.", Exit.NOT_FOUND
    FALLBACK_ALIGNMENT_REQUIRED = (
        "The fallbacks do not pair up.",
        "fallback_providers and fallback_models: one of each for every fallback.",
        Exit.USAGE,
    )
    INVALID_BUDGET_CONFIRM_REQUEST = "The confirmation is not valid.", "Read the schema with solar_docs.", Exit.USAGE
    INVALID_BUDGET_CHECK_BATCH_REQUEST = "The batch is not valid.", "Read the schema with solar_docs.", Exit.USAGE
    INVALID_RECORD_REQUEST = "The call's usage is not valid.", "Read the schema with solar_docs.", Exit.USAGE
    INVALID_COST_QUERY = "The report cannot be made as asked.", "Read the schema with solar_docs.", Exit.USAGE
    CUSTOM_WINDOW_PAIR_REQUIRED = "A custom window needs both of its ends.", "Give both, or neither.", Exit.USAGE
    CUSTOM_WINDOW_INVALID = "The window does not end after it starts.", "Its end is exclusive.", Exit.USAGE
    CURSOR_SORT_MISMATCH = "The cursor belongs to another order.", "Keep the sort, or drop the cursor.", Exit.USAGE
    BILLING_PREVIEW_UNAVAILABLE = "This ledger has no subscription to change.", "plan_status shows its limits."

    # Authenticating to a server
    AUTHENTICATION_REQUIRED = "The server needs a credential.", _SIGN_IN, Exit.AUTHENTICATION
    AUTHENTICATION_FAILED = "The credential was not accepted.", _SIGN_IN, Exit.AUTHENTICATION
    UNAUTHORIZED = "The server does not know the caller.", _SIGN_IN, Exit.AUTHENTICATION
    INVALID_TOKEN = "The token is not valid.", _SIGN_IN, Exit.AUTHENTICATION
    TOKEN_EXPIRED = "The credential has expired.", _SIGN_IN, Exit.AUTHENTICATION
    FORBIDDEN = "The credential does not allow this.", "Check its project, or your role.", Exit.AUTHENTICATION
    READ_ONLY_KEY = "The key can only read.", "Use a key with the scope full.", Exit.AUTHENTICATION
    ACCOUNT_MEMBERSHIP_REVOKED = "The login is no longer in the team.", "Ask for an invitation.", Exit.AUTHENTICATION
    EMAIL_NOT_VERIFIED = "The login's email address is not verified.", "Verify it first.", Exit.AUTHENTICATION
    PROJECT_KEY_REQUIRED = (
        "This needs a project's key.",
        "Set SOLAR_API_KEY, or run `login --key`.",
        Exit.AUTHENTICATION,
    )
    PROJECT_REQUIRED = "No project is selected.", "Give project_id, --project or SOLAR_PROJECT_ID.", Exit.USAGE
    KEY_NOT_FOUND = "No one key has this id.", "`key list` shows them.", Exit.NOT_FOUND
    MEMBER_NOT_FOUND = "Nobody in the team, or invited, has this address.", "`team` lists them.", Exit.NOT_FOUND
    ALREADY_A_MEMBER = "This address is in the team.", "For a lost password, remove it and invite it again."
    SERVE_FAILED = "The server could not start.", "See the command's --help."

    # Errors in a server's replies
    API_ERROR = "The server gave no usable answer.", "Try again. For a change, send the same operation_id."
    RATE_LIMITED = "The server has had too many requests.", "Wait, and try again."
    NOT_FOUND = "The server has no such thing.", _WRONG_SERVER, Exit.NOT_FOUND
    NOT_OFFERED = "The server does not offer this.", "Only `solar serve` does."
    INVALID_PROJECT = "The server does not take this project.", "Give its id.", Exit.USAGE
    PROJECT_LIMIT_REACHED = "The plan allows no more projects.", "plan_status shows its limits."
    QUOTA_EXCEEDED = "The plan's quota is used up.", "plan_status shows its limits."
    UPGRADE_REQUIRED = "The plan does not include this.", "plan_status shows its limits."
    EMAIL_PROVIDER_UNAVAILABLE = "The server cannot send email.", "Try again later."
    UNKNOWN_NOTIFICATION_CHANNEL = "The server has no such channel.", "Check the rule.", Exit.NOT_FOUND
    INVALID_OPERATION_ID = "The server does not take this operation_id.", "Get one from operation.new.", Exit.USAGE
    OUTCOME_UNAVAILABLE = "The server cannot give the outcome now.", "Ask again with recover_only."
    ADMISSION_FAILED = "The server could not start the batch.", "Ask with recover_only before you resubmit it."
    BILLING_PLAN_NO_CHANGE = "That is the present plan.", "plan_status shows it."
    BILLING_SUBSCRIPTION_NOT_FOUND = "There is no subscription.", "plan_status shows the plan.", Exit.NOT_FOUND
    REQUEST_SIZE_LIMIT = "The request is too large.", "Nothing was changed. Send less."
    RESPONSE_SIZE_LIMIT = "The server sent more than one call reads.", "Ask for less, from recovery.cursor if any."
    RESPONSE_ENCODING_UNSUPPORTED = "The server compressed its reply.", "Turn that off in its proxy."
    CURSOR_SIZE_LIMIT = "The server's cursor is too long.", "Narrow the window."
    RECORDING_REJECTED = "The server rejected the call's record.", "data stands, and its rejected says why."
    RECORDING_UNKNOWN = "The call may or may not be recorded.", _RECORD_AGAIN
    RECORDING_STOPPED = "The key may not record the call.", _RECORD_AGAIN
    RECORDING_FAILED = "The call was not recorded.", _RECORD_AGAIN
    BATCH_CHECK_FAILED = "Not all of the checks were made.", "data says how each stands. The completed ones hold."
    INVALID_BUDGET_CHECK_RESPONSE = "The server's decision is malformed.", _WRONG_SERVER
    INVALID_BUDGET_CHECK_BATCH_RESPONSE = "The server's batch of decisions is malformed.", _WRONG_SERVER
    INVALID_BUDGET_CONFIRM_RESPONSE = "The server's confirmation is malformed.", _WRONG_SERVER
    INVALID_BUDGET_STATUS_RESPONSE = "The server's budget is malformed.", _WRONG_SERVER
    INVALID_BUDGET_RULES_RESPONSE = "The server's list of rules is malformed.", _WRONG_SERVER
    INVALID_INGEST_RESPONSE = "The server's receipt is malformed.", _WRONG_SERVER
    INVALID_STATUS_RESPONSE = "The server's status is malformed.", _WRONG_SERVER
    INVALID_FORECAST_RESPONSE = "The server's forecast is malformed.", _WRONG_SERVER
    INVALID_COSTS_RESPONSE = "The server's cost report is malformed.", _WRONG_SERVER
    INVALID_PROJECTS_RESPONSE = "The server's list of projects is malformed.", _WRONG_SERVER
    INVALID_OVERVIEW_RESPONSE = "The server's overview is malformed.", _WRONG_SERVER
    INVALID_TAGS_RESPONSE = "The server's list of tags is malformed.", _WRONG_SERVER
    INVALID_AGENT_RUN_RESPONSE = "The server's run is malformed.", _WRONG_SERVER
    INVALID_AGENT_RUNS_RESPONSE = "The server's list of runs is malformed.", _WRONG_SERVER
    INVALID_ALERTS_RESPONSE = "The server's list of alerts is malformed.", _WRONG_SERVER
    INVALID_READ_RESPONSE = "The server's reply is malformed.", _WRONG_SERVER

    # Backups
    BACKUP_FAILED = "The backup could not be written.", "Check the path, and that its disk has room."
    BACKUP_INVALID = "The file is not a whole Solar backup. Nothing was changed.", "Choose another.", Exit.USAGE
    STORE_IN_USE = "Solar is at work, so nothing was restored.", "Stop the worker and any `solar run`, then try again."
    NOTHING_PAUSED = "Nothing is paused, and no provider is at a usage limit.", "`status` shows what tasks wait for."

    # The installation
    CONFIG_INVALID = "Solar's configuration is not valid.", "Fix config.toml.", Exit.USAGE
    WORKSPACE_UNRESOLVED = "The workspace is not a folder.", "Check --workspace and SOLAR_WORKSPACE.", Exit.USAGE
    STATE_UNAVAILABLE = "Solar's data cannot be used.", "Check that SOLAR_HOME can be written and its disk has room."
    STORAGE_FULL = "The disk is full. Nothing was changed.", "Free some space, then repeat the call."
    STORE_TOO_NEW = "The database belongs to a newer version of Solar.", "Upgrade Solar. The file was left untouched."
    MIGRATION_REQUIRED = (
        "The database is in the format of an older version of Solar. Nothing was changed.",
        "Run `solar migrate` once, from any machine that has this version.",
    )
    MIGRATION_FAILED = (
        "The database could not be migrated. Nothing was changed.",
        "The version of Solar that you had before can still use it.",
    )
    RUNS_UNDER_WAY = "This migration would stop runs that are under way.", "Wait for them to end, or add --force."
    STORE_MOVED = "This store is now in PostgreSQL.", "Set SOLAR_DATABASE_URL in the secrets file, and start again."
    COPY_FAILED = "The store was not copied. Nothing was changed.", "Correct that, and run the command again."
    RESTART_REQUIRED = "Solar was upgraded while this process ran.", "Restart it; in a client, reconnect the server."
    UPGRADE_UNUSABLE = "The Solar that is now installed cannot start a worker.", "Install it again."
    WORKER_ALREADY_RUNNING = "A worker already serves this store.", "One is enough. Stop it before starting another."

    # Skills and set-up
    DOCS_REFUSED = "That text cannot be given.", "Search for it again."
    REGISTRATION_FAILED = "A client's settings were left untouched.", "The report says why, and what to paste."
    UNINSTALL_REFUSED = "Solar cannot be uninstalled as asked.", "The hint says what stands in the way."
    UNINSTALL_INCOMPLETE = "A part of Solar could not be removed.", "The report says which, and why."
    CHECKS_FAILED = "Something needs fixing.", "The report says what, and how."

    # The worker's service
    SERVICE_MANAGER_UNAVAILABLE = "The service manager cannot be reached.", "Run the worker in the foreground."
    SERVICE_CONFLICT = "The service's file was not written by Solar for this SOLAR_HOME.", "Move it away."
    SERVICE_VALUE_INVALID = "A path or variable cannot be saved for the service.", "Rename or unset it.", Exit.USAGE
    SERVICE_FAILED = "The service could not be changed as asked.", "`worker status` shows how it stands."

    def __init__(self, message: str, hint: str, exit_status: Exit = Exit.FAILED) -> None:
        self.message = message
        self.hint = hint
        self.exit_status = exit_status

    def __str__(self) -> str:
        return self.name.lower()


class Refusal(Exception):
    """A call that Solar will not or cannot carry out. A hint never repeats the caller's input."""

    def __init__(
        self, code: Code, hint: str | None = None, *, approval_id: str | None = None, status_code: int | None = None
    ) -> None:
        super().__init__(code)
        self.code = code
        self.hint = hint or code.hint
        self.approval_id = approval_id
        self.status_code = status_code

    def __str__(self) -> str:
        return f"{self.code.message} {self.hint} ({self.code})"
