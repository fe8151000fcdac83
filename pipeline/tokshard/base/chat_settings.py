"""All that the rendering of a conversation depends on, besides the job's options."""

import msgspec
import xxhash


class ChatSettings(msgspec.Struct, frozen=True):
    templates: dict[str, str]
    """Their text, as "default" and maybe "tool_use". There are none for plain joining."""
    tokens: dict[str, str] = {}
    """`eos_token`, and the other named tokens that the templates mention."""
    date: str | None = None
    """None if no template asks for it."""

    def summary(self) -> dict[str, str]:
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(self.templates))
        summary = {"chat_template": digest if self.templates else "none"}
        return summary | ({"chat_date": self.date} if self.date else {})
