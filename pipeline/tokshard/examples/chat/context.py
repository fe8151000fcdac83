"""The columns that a conversation may have beside its messages."""

from typing import Any, NamedTuple

from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions

CHAT_OPTIONS = (
    *("tools_column", "system_column", "history_column", "dropped_content"),
    *("chat_template", "chat_variables", "chat_date"),
)
"""Those that every kind of example with a chat template takes."""


class Context(NamedTuple):
    """Either the columns' names, or one row's values."""

    tools: Any
    functions: Any
    system: Any
    history: Any
    variables: Any


def context_columns(options: RowOptions) -> Context:
    """None for a column that is not read. A usual name serves unless it has another use."""
    used = {options.chat, options.completion_column, *options.prompt_columns}
    used |= {options.chosen_column, options.rejected_column}
    used |= {options.tools_column, options.system_column, options.history_column}

    def column(named: str | None, usual: str) -> str | None:
        return (None if usual in used else usual) if named is None else named or None

    return Context(
        column(options.tools_column, "tools"),
        column(None, "functions") if options.tools_column is None else None,
        column(options.system_column, "system"),
        column(options.history_column, "history"),
        column(None, "chat_template_kwargs"),
    )


def usual_prompt_column(options: RowOptions) -> str | None:
    """The answers of a preference pair do not hold their prompt if the row has it apart."""
    used = {options.chosen_column, options.rejected_column, options.system_column}
    return None if options.prompt_columns or "prompt" in used else "prompt"


def wanted_context(options: RowOptions) -> list[Wanted]:
    flags = ("--tools-column", "--tools-column", "--system-column", "--history-column", "--chat")
    named = (options.tools_column, options.system_column, options.history_column)
    return [
        Wanted(name, flag, "json", "some file" if name in named else "no file")
        for name, flag in zip(context_columns(options), flags, strict=True)
        if name
    ]
