"""`tokshard verify`: reads every part, and compares it with what was recorded of it."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from tokshard.base.arrays import lengths_of
from tokshard.base.counts import add_up
from tokshard.base.logs import collecting, warn
from tokshard.base.wording import one_line, plural
from tokshard.errors import DataError
from tokshard.inspect import mixed
from tokshard.inspect.outdated import changed_sources, remark_on
from tokshard.inspect.removals import check_removed
from tokshard.inspect.sample import compare_sample
from tokshard.output.claims import running
from tokshard.output.ledger import Ledger, part_of
from tokshard.output.manifest import MANIFEST, Manifest, Part
from tokshard.output.output import Output, not_an_output
from tokshard.output.prefixes import MERGED_SINCE_FORMAT, prefixes_of
from tokshard.output.private import public_part, read_manifest
from tokshard.output.receipts import SIDECARS, WrittenFile
from tokshard.runner.cpus import usable_cpus
from tokshard.storage.folder import Folder, checksum_of_blocks

_PROBLEMS_SHOWN = 20
Status = Literal["ok", "damaged", "incomplete", "not_compared"]


class VerifyReport(msgspec.Struct):
    status: Status
    parts: int
    rows_out: int
    tokens: int
    rows_compared: int
    """With the tokenizers library or, for a mix, with its sources."""
    problems: list[str]
    rows_asked: int = 0
    """The N of `--sample`."""
    warnings: list[str] = []
    left_unchecked: str | None = None
    """What no reference can say of the rows that were compared."""

    def __str__(self) -> str:
        if not self.problems:
            verdict = (
                f"{plural(self.parts, 'part')}, {plural(self.rows_out, 'row')} and "
                f"{plural(self.tokens, 'token')} match their checksums and counts"
            )
            if self.rows_compared:
                same = f"{plural(self.rows_compared, 'row')} equal the reference"
                but = f" in all but {self.left_unchecked}" if self.left_unchecked else ""
                return f"ok: {verdict}; {same}{but}"
            if self.rows_asked:
                why = self.warnings[0] if self.warnings else "there is none to compare."
                return f"no row was compared with the reference: {why}\n{verdict}"
            return f"ok: {verdict}"
        lines = list(map(one_line, self.problems[:_PROBLEMS_SHOWN]))
        if more := len(self.problems) - len(lines):
            lines.append(f"and {more:,} more; --json lists them all")
        return "\n".join([*lines, f"{self.status}: run the job again to mend the output."])


def verify_report(location: str, sample: int = 0) -> VerifyReport:
    with collecting() as warnings:
        return replace(_verified(location, sample), rows_asked=sample, warnings=warnings)


def _verified(location: str, sample: int) -> VerifyReport:
    folder = Folder(location)
    ledger = Ledger(folder)
    written = read_manifest(folder)
    planned = ledger.plan.manifest(ledger.receipts) if ledger.plan else None
    manifest = written or planned
    if not manifest:
        raise not_an_output(folder)
    output = Output(folder, manifest, complete=written is not None)

    problems = list(_check_lists(output, ledger, planned))
    threads = ThreadPoolExecutor(usable_cpus())
    try:
        found = threads.map(lambda part: _check_part(output, ledger, part), output.parts())
        damaged = {part.name: why for part, why in zip(output.parts(), found, strict=True) if why}
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    for file in manifest.removed:
        if why := _check_files(ledger, [file]):
            damaged[part_of(file.path)] = why
    problems += damaged.values()
    if damaged:
        _note_damage(ledger, damaged)
    else:
        problems += check_removed(output)
    if changed := changed_sources(ledger.plan):
        warn(f"the set is outdated: {remark_on(changed)}")
    compared = 0
    if sample and not problems:
        compare = mixed.compare_with_sources if output.is_mix else partial(compare_sample, ledger)
        compared, problems = compare(output, sample)

    status: Status = "damaged" if problems else "ok"
    if sample and not compared and not problems:
        status = "not_compared"
    if not output.complete:
        status = "damaged" if problems else "incomplete"
        finished = f"{len(manifest.parts):,} of {plural(len(ledger.shards), 'shard')} finished"
        problems.append(f"{folder.url(MANIFEST)} is missing, with {finished}")
    counts = manifest.counts
    unchecked = "which tokens have loss" if compared and output.contents.labels == "loss" else None
    totals = len(output.parts()), counts.rows_out, counts.tokens
    return VerifyReport(status, *totals, compared, problems, left_unchecked=unchecked)


def _note_damage(ledger: Ledger, parts: Iterable[str]) -> None:
    """Bit rot leaves a file's size and times alone, so a run would not notice it by itself."""
    if running(ledger.folder):
        warn("a run is at work on this output. Verify it again when that has ended.")
        return
    try:
        ledger.doubt(parts)
    except DataError as error:
        warn(f"remove the damaged parts by hand, since they cannot be marked: {error}")


def _check_lists(output: Output, ledger: Ledger, planned: Manifest | None) -> Iterator[str]:
    manifest, url = output.manifest, output.folder.url
    if manifest.counts != add_up(part.counts for part in manifest.parts):
        yield f"{url(MANIFEST)}: its totals are not those of its parts"
    elif planned and not _agree(planned, output):
        yield f"{url(MANIFEST)} does not agree with the output's plan"
    else:
        yield from mixed.check_totals(output)
    is_merged = output.complete and manifest.format_version >= MERGED_SINCE_FORMAT
    for path, content in prefixes_of(output).merged.items() if is_merged else ():
        with contextlib.suppress(DataError):
            if output.folder.checksum(path) == checksum_of_blocks(content()):
                continue
        yield f"{url(path)} is missing, or does not have what the parts have. Remove it"
    listed = {file.path for part in manifest.parts for file in part.files}
    listed |= {file.path for file in manifest.removed}
    # A run that was killed may have published a part without its receipt.
    pending = set() if output.complete else {task.part for task in ledger.tasks}
    for path in sorted(ledger.files.keys() - listed):
        if part_of(path) not in pending and not path.startswith(SIDECARS):
            yield f"{url(path)} is no part of this output, but readers would load it. Move it away"


def _agree(planned: Manifest, output: Output) -> bool:
    """An earlier release published a manifest with its private values in it."""
    written = Manifest.read(output.folder) or planned
    planned = replace(planned, format_version=written.format_version)
    return written in (public_part(planned), planned)


def _check_part(output: Output, ledger: Ledger, part: Part) -> str | None:
    receipt = ledger.receipts.get(part.name) if output.is_mix else None
    sidecars = set(receipt.files).difference(part.files) if receipt else ()
    try:
        if problem := _check_files(ledger, [*part.files, *sidecars]):
            return problem
        rows, ids = _count(output, part)
        if output.is_mix and (problem := mixed.check_sources(output, part)):
            return problem
    except DataError as error:
        return str(error)
    counts, url = part.counts, output.folder.url(part.files[0].path)
    if rows != counts.rows_out:
        return f"{url} has {plural(rows, 'row')}, and should have {counts.rows_out:,}"
    if ids is not None and ids != (expected := counts.tokens + counts.padding_tokens):
        return f"{url} has {plural(ids, 'id')}, and should have {expected:,}"
    return None


def _check_files(ledger: Ledger, files: Iterable[WrittenFile]) -> str | None:
    for file in files:
        stat, url = ledger.files.get(file.path), ledger.folder.url(file.path)
        if stat is None:
            return f"{url} is missing"
        if stat.size != file.bytes:
            return f"{url} has {stat.size:,} bytes, and should have {file.bytes:,}"
        if ledger.folder.checksum(file.path) != file.xxh3_128:
            return f"{url} does not match its checksum"
    return None


def _count(output: Output, part: Part) -> tuple[int, int | None]:
    """The part's rows and, if it has that column, its ids."""
    name = output.contents.ids_column
    has_ids = name in output.read_schema(part).names
    rows = ids = 0
    for batch in output.read(part, [name] if has_ids else None):
        rows += batch.num_rows
        if has_ids:
            ids += int(lengths_of(batch[name]).sum())
    return rows, ids if has_ids else None
