"""A conversation that ends where the model would begin to answer, for generation."""

from msgspec.structs import replace

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples.chat.context import CHAT_OPTIONS, wanted_context
from tokshard.examples.chat.settings import find_chat_settings
from tokshard.examples.chat.tokens import PromptTokenizer
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.conflicts import refuse, refuse_with
from tokshard.shaping.kind import Composer, Kind


class Prompt(Kind):
    name = "prompt"
    chosen_by = ("generation_prompt",)
    takes = ("chat", "prompt_columns", "completion_column", *CHAT_OPTIONS)
    text_tokenizer = PromptTokenizer
    is_rendered = True

    def __init__(self, options: RowOptions) -> None:
        refuse(
            (options.chat is None) == (not options.prompt_columns),
            "--generation-prompt needs either --chat or --prompt-columns. Give one of them.",
        )
        if options.chat is not None:
            others = {
                "--completion-column": options.completion_column,
                "--chat-template none": options.joins_plainly,
            }
            refuse_with("--chat", "that is for --prompt-columns", others)
        joining = {
            "--pack": options.pack,
            f"--format {options.format}": PART_FORMATS[options.format].ids_only,
        }
        refuse_with("--generation-prompt", "a model answers one prompt to a row", joining)
        # A model goes on from a row's right end, so that is neither cut nor padded.
        super().__init__(
            replace(
                options,
                truncation_side=options.truncation_side or "left",
                padding_side=options.padding_side or "left",
            )
        )

    def reads(self) -> list[Wanted]:
        options = self.options
        flag = "--prompt-columns" if options.chat is None else "--chat"
        first, *others = options.prompt_columns or [options.chat or ""]
        completions = filter(None, [options.completion_column])
        return [
            Wanted(first, flag, "json", "some file" if others else "every file"),
            *(Wanted(name, flag, "json") for name in others),
            *(Wanted(name, "--completion-column", "json") for name in completions),
            *wanted_context(options),
        ]

    def composer(self, tokenizer: Tokenizer, chat: ChatSettings | None) -> Composer:
        from tokshard.examples.chat.composer import PromptComposer  # Jinja2 is slow to import.

        assert chat
        return PromptComposer(self.options, tokenizer, chat)

    def added_columns(self) -> tuple[str, ...]:
        return ("prompt_length",)

    def adds_special_tokens(self) -> bool:
        return self.options.special_tokens and self.options.joins_plainly

    def chat_settings(self, tokenizer: Tokenizer, eos: int | None) -> ChatSettings:
        return find_chat_settings(self.options, tokenizer, eos)
