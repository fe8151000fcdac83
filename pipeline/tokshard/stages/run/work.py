"""What a worker does for one task of `tokshard run`."""

import msgspec
import numpy as np

from tokshard.base.rows import BadRow, InputRows
from tokshard.options.job import Job
from tokshard.output.formats import Sink
from tokshard.runner.work import OutputWork, Written
from tokshard.stages.run import skipped
from tokshard.stages.run.checks import JUDGED_BY_INPUT, check_bad_rows
from tokshard.stages.run.plan import ShardReceipt, ShardTask
from tokshard.stages.run.shard import ShardPipeline
from tokshard.storage.folder import Folder


class ShardWork(OutputWork):
    receipt_type = ShardReceipt

    def __init__(
        self, folder: Folder, permit: str, job: Job, pipeline: ShardPipeline, sink: Sink
    ) -> None:
        super().__init__(folder, permit)
        self._job = job
        self._pipeline = pipeline
        self._sink = sink

    def fill(self, task: ShardTask, written: Written) -> None:
        tally, counts = written.tally, written.tally.counts
        file_index = {name: index for index, name in enumerate(task.inputs)}
        first_rows: list[BadRow] = []
        unsaved: list[BadRow] = []

        def save_skipped() -> None:
            # Reading runs ahead of tokenizing, and both find bad rows.
            unsaved.sort(key=lambda row: (file_index[row.file], row.row))
            first_rows.extend(unsaved[: skipped.IN_A_RECEIPT - len(first_rows)])
            if counts.rows_skipped > skipped.IN_A_RECEIPT or len(file_index) > 1:
                rows = [skipped.as_saved(row, file_index[row.file]) for row in unsaved]
                self.draft(written, skipped.sidecar_path(task.part)).write(skipped.encode(rows))
            unsaved.clear()

        def note_row(file: int, row: int) -> None:
            tally.by_file["rows_in"][file] = max(tally.by_file["rows_in"][file], row + 1)

        def with_rows_noted(rows: InputRows) -> InputRows:
            lasts = np.flatnonzero(np.diff(rows.file_index, append=-1))
            for last in lasts:
                note_row(int(rows.file_index[last]), int(rows.source_row[last]))
            return rows

        def on_bad_row(row: BadRow) -> None:
            counts.rows_in += 1
            counts.rows_skipped += 1
            tally.by_file["rows_skipped"][file_index[row.file]] += 1
            note_row(file_index[row.file], row.row)
            check_bad_rows(self._job, row, counts.rows_skipped)
            unsaved.append(msgspec.structs.replace(row, remedy=msgspec.UNSET))
            if len(unsaved) == skipped.AT_ONCE:
                save_skipped()

        rows = self._pipeline.read(task.shards, on_bad_row)
        if len(task.shards) > 1:
            rows = map(with_rows_noted, rows)
        batches = self._pipeline.shape(rows, tally, on_bad_row)
        self.write_part(written, self._sink, batches, self._pipeline.schema)
        if unsaved:
            save_skipped()
        written.details = {"skipped": first_rows, "examples": tally.examples}
        if tally.lost_characters:
            written.details["lost_characters"] = tally.lost_characters
        if len(task.shards) > 1:
            by_file = {
                n: [tally.by_file[n][i] for i in file_index.values()]
                for n in ("rows_out", *JUDGED_BY_INPUT)
            }
            if not self._job.pack:
                written.details["rows_by_file"] = by_file["rows_out"]
            if counts.rows_skipped or counts.rows_with_control_tokens:
                written.details["counts_by_file"] = {
                    name: by_file[name] for name in JUDGED_BY_INPUT
                }
