"""The manifest: what a complete output holds. Its presence says that the output is complete."""

from collections.abc import Mapping

import msgspec

from tokshard.state.plan import FORMAT_VERSION, PartFile, Plan, Receipt, add_up, decode
from tokshard.state.settings import Settings
from tokshard.storage.folder import Folder
from tokshard.tables.rows import Counts

MANIFEST = "manifest.json"


class InputFile(msgspec.Struct, frozen=True, gc=False):
    name: str
    bytes: int
    fingerprint: str


class Part(msgspec.Struct, frozen=True, gc=False):
    name: str
    input: int
    """An index into the manifest's inputs."""
    first_row: int
    """The shard's first row in its input, from 0."""
    files: list[PartFile]
    counts: Counts


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Holds no time, host or stamp, so that equal work gives an equal manifest."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    counts: Counts
    inputs: list[InputFile]
    parts: list[Part]

    @classmethod
    def of(cls, plan: Plan, finished: Mapping[str, Receipt]) -> "Manifest":
        inputs = [InputFile(e.input.name, e.input.size, e.survey.fingerprint) for e in plan.inputs]
        parts = [
            Part(part, index, shard.extent.first_row, receipt.files, receipt.counts)
            for index, each in enumerate(plan.inputs)
            for part, shard in zip(each.parts, each.survey.shards, strict=True)
            if (receipt := finished.get(part))
        ]
        counts = add_up(part.counts for part in parts)
        return cls(settings=plan.settings, counts=counts, inputs=inputs, parts=parts)

    @classmethod
    def read(cls, folder: Folder) -> "Manifest | None":
        content = folder.read(MANIFEST)
        if content is None:
            return None
        return decode(content, cls, folder.url(MANIFEST), "Run the job again to rewrite it.")

    def encode(self) -> bytes:
        """JSON with a line for each input and part, so that it can be searched and compared."""
        lines = []
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, list):
                text = b"[\n%s\n]" % b",\n".join(map(msgspec.json.encode, value))
            else:
                text = msgspec.json.format(msgspec.json.encode(value))
            lines.append(b'"%s": %s' % (name.encode(), text))
        return b"{\n  %s\n}\n" % b",\n".join(lines).replace(b"\n", b"\n  ")
