"""A conversation, or a prompt and its completion, with loss on what the assistant says."""

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.columns import Labels
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples.chat.context import CHAT_OPTIONS, wanted_context
from tokshard.examples.chat.settings import find_chat_settings
from tokshard.examples.chat.tokens import RenderedTokenizer
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.conflicts import refuse, refuse_with
from tokshard.shaping.kind import Composer, Kind


class Conversation(Kind):
    name = "conversation"
    chosen_by = ("chat", "completion_column")
    takes = ("prompt_columns", "loss_on", *CHAT_OPTIONS)
    text_tokenizer = RenderedTokenizer
    is_rendered = True

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        if options.chat is not None:
            others = {"--completion-column": options.completion_column}
            refuse_with("--chat", "each says what a row's text is", others)
            why = "only a prompt and a completion can be joined without a template"
            refuse_with("--chat", why, {"--chat-template none": options.joins_plainly})
        refuse(
            bool(options.prompt_columns) != bool(options.completion_column),
            "--prompt-columns and --completion-column go together. Give both or neither.",
        )

    def reads(self) -> list[Wanted]:
        options = self.options
        flag = "--completion-column" if options.chat is None else "--chat"
        return [
            Wanted(options.chat or options.completion_column or "", flag, "json", "every file"),
            *(Wanted(name, "--prompt-columns", "json") for name in options.prompt_columns),
            *wanted_context(options),
        ]

    def composer(self, tokenizer: Tokenizer, chat: ChatSettings | None) -> Composer:
        from tokshard.examples.chat.composer import ChatComposer  # Jinja2 is slow to import.

        assert chat
        return ChatComposer(self.options, tokenizer, chat)

    def labels(self) -> Labels | None:
        return "loss"

    def adds_special_tokens(self) -> bool:
        """A chat template writes the special tokens itself."""
        return self.options.special_tokens and self.options.joins_plainly

    def needs_eos(self, tokenizer: Tokenizer) -> str | None:
        options = self.options
        if options.joins_plainly:
            return "--chat-template none"
        if options.joined_by is None:
            return None
        has_end = ends_last_answer(self.chat_settings(tokenizer, None), options, tokenizer)
        return None if has_end else options.joined_by

    def chat_settings(self, tokenizer: Tokenizer, eos: int | None) -> ChatSettings:
        return find_chat_settings(self.options, tokenizer, eos)


def ends_last_answer(chat: ChatSettings, options: RowOptions, tokenizer: Tokenizer) -> bool:
    """Some templates, such as GLM's, leave it to the next turn to end an answer."""
    from tokshard.examples.chat.template import ChatTemplate  # Jinja2 is slow to import.

    return ChatTemplate("default", chat, options, tokenizer, "none").finder.ends_last_turn
