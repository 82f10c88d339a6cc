"""Rewording a refusal for a person. Its hint names operations and arguments, but they typed commands and options."""

import re

import click

from gateway.calls.envelope import Error
from shared.base.errors import Code
from shared.installation.invocation import solar

_ARGUMENT_PATH = re.compile(r"^(?:arguments\.)?([a-z_][\w.\[\]]*):")
_TASK_OPERATION = re.compile(r"\btask\.(approve|requeue|return_to_draft|cancel|update|wait|reply|land|discard)\b")
# For these arguments, the command line has a shorthand of another name.
_TYPED_AS = {"instructions": "text", "task_id": "task_ids", "scopes": "write", "resources": "resource"}


def for_a_person(error: Error) -> str:
    context = click.get_current_context()
    hint = _ARGUMENT_PATH.sub(lambda match: _as_typed(match, context.command), error.hint)
    hint = _TASK_OPERATION.sub(lambda match: f"`{solar()} task {match[1].replace('_', '-')}`", hint)
    hint = hint.replace("Read the schema with solar_docs.", f"See `{context.command_path} --help`.")
    hint = hint.replace("expected integer.", "expected a whole number.").replace("expected string.", "expected text.")
    if error.refusal.code is Code.INVALID_ARGUMENTS:
        return f"Error: {hint} ({error.code})"
    return f"Error: {error.message} ({error.code})\n{hint}"


def _as_typed(path: re.Match[str], command: click.Command) -> str:
    """Name the innermost part of an argument's path that the command has a parameter for."""
    parameters = {parameter.name: parameter for parameter in command.params}
    names = re.findall(r"[a-z_]+", path[1])
    for name in reversed(names):
        candidates = [parameters[each] for each in (name, _TYPED_AS.get(name)) if each in parameters]
        for parameter in candidates:
            if isinstance(parameter, click.Argument):
                return f"{parameter.human_readable_name.strip('[].')}:"
        if candidates:
            return f"{candidates[0].opts[0]}:"
    return f"{path[1]}:"
