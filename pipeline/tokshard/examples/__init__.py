"""The kinds of example: what each reads, how it becomes tokens, and what its labels are."""

from tokshard.errors import UsageError
from tokshard.examples.answers import Answers
from tokshard.examples.classified import ClassifiedPair, ClassifiedText
from tokshard.examples.conversation import Conversation
from tokshard.examples.preference import Preference
from tokshard.examples.prompt import Prompt
from tokshard.examples.text import Pair, Text
from tokshard.examples.words import Words
from tokshard.options.declaring import declared
from tokshard.options.job import RowOptions
from tokshard.shaping.kind import Kind

KINDS: list[type[Kind]] = [
    Preference,
    Prompt,
    Conversation,
    Words,
    Answers,
    ClassifiedPair,
    ClassifiedText,
    Pair,
    Text,
]
"""A job is of the first kind that one of its options asks for, and else of the last."""


def kind_of(options: RowOptions) -> Kind:
    """Raises UsageError if an option belongs to another kind."""
    fields = declared(type(options))
    given = [name for name, field in fields.items() if getattr(options, name) != field.default]
    asked = (
        each for each in KINDS if {*each.chosen_by} & {*given} and {*each.only_with} <= {*given}
    )
    kind = next(asked, KINDS[-1])
    chosen_by = [fields[name].flag for name in kind.chosen_by if name in given]
    for name in given:
        others = [each for each in KINDS if name in (*each.chosen_by, *each.takes)]
        if not others or kind in others:
            continue
        flag = fields[name].flag
        if (len(others) == 1 or not chosen_by) and name in others[-1].takes:
            needed = " or ".join(fields[each].flag for each in others[-1].chosen_by)
            raise UsageError(f"{flag} needs {needed}. Add that, or drop {flag}.")
        raise UsageError(
            f"{(chosen_by or ['plain text'])[0]} cannot go with {flag}. Drop one of them."
        )
    return kind(options)
