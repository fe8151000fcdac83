"""A preference pair: one prompt with a chosen and a rejected answer, for reward models and DPO."""

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.columns import TOKEN_COLUMNS
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples.chat.context import CHAT_OPTIONS, usual_prompt_column, wanted_context
from tokshard.examples.chat.settings import find_settings_for_pairs
from tokshard.examples.chat.tokens import PreferenceTokenizer
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.conflicts import refuse, refuse_with
from tokshard.shaping.kind import Composer, Kind


class Preference(Kind):
    """Its passage is the prompt with the chosen answer."""

    name = "preference"
    chosen_by = ("chosen_column", "rejected_column")
    takes = ("prompt_columns", *CHAT_OPTIONS)
    text_tokenizer = PreferenceTokenizer
    is_rendered = True

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        refuse(
            not options.chosen_column or not options.rejected_column,
            "--chosen-column and --rejected-column go together. Give both or neither.",
        )
        per_token = [n for n in options.columns or () if n in (*TOKEN_COLUMNS, "window_text")]
        others = {
            "--pack": options.pack,
            f"--format {options.format}": PART_FORMATS[options.format].ids_only,
            f"--padding {options.padding}": options.padding not in (None, "none"),
            "--truncation-side left": options.truncation_side == "left",
            f"--columns {','.join(per_token)}": per_token,
        }
        why = "a pair is two lists of ids that begin with the same prompt, which a trainer pads"
        refuse_with("--chosen-column", why, others)

    def reads(self) -> list[Wanted]:
        options = self.options
        usual = filter(None, [usual_prompt_column(options)])
        return [
            Wanted(options.chosen_column or "", "--chosen-column", "json", "every file"),
            Wanted(options.rejected_column or "", "--rejected-column", "json", "every file"),
            *(Wanted(name, "--prompt-columns", "json") for name in options.prompt_columns),
            *(Wanted(name, "--prompt-columns", "json", "no file") for name in usual),
            *wanted_context(options),
        ]

    def composer(self, tokenizer: Tokenizer, chat: ChatSettings | None) -> Composer:
        from tokshard.examples.chat.pairs import PairComposer  # Jinja2 is slow to import.

        assert chat
        return PairComposer(self.options, tokenizer, chat)

    def further(self) -> dict[str, Kind]:
        return {"rejected_ids": _Rejected(self.options)}

    def default_columns(self) -> tuple[str, ...]:
        return ()

    def added_columns(self) -> tuple[str, ...]:
        return "chosen_ids", "rejected_ids", "prompt_length"

    def adds_special_tokens(self) -> bool:
        """Only pairs of plain text get them, which `PreferenceTokenizer` sees row by row."""
        return False

    def chat_settings(self, tokenizer: Tokenizer, eos: int | None) -> ChatSettings:
        return find_settings_for_pairs(self.options, tokenizer, eos)


class _Rejected(Preference):
    def further(self) -> dict[str, Kind]:
        return {}
