"""`tokshard.collator`: rows as the batch that one particular model trains on.

There is a class for each kind of model. Each takes the rows' own padding off first, and pads again
with the model's token, on the side that the model needs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from tokshard.api import models
from tokshard.api.batches import (
    Batch,
    Row,
    as_tensors,
    check_rows,
    documents_of,
    has_ids_as_labels,
    is_packed,
    label_column,
    next_token_labels,
    numbers_in,
    packed_batch,
    padded,
    real_tokens,
    width_of,
)
from tokshard.base.columns import ANSWER_COLUMNS, NO_LOSS
from tokshard.errors import UsageError

_PAIR_COLUMNS = ("chosen_ids", "rejected_ids")
_PAIR_NUMBERS = ("margin", "ref_chosen_logps", "ref_rejected_logps")
"""What TRL's trainers read from a preference pair, beside its ids."""


def collator(
    model: Any, *, tokenizer: Any = None, predict: bool = False
) -> Callable[[Sequence[Row]], Batch]:
    """A function from rows to the batch that this model of `transformers` trains on.

        Trainer(model, train_dataset=tokshard.load("out"), data_collator=tokshard.collator(model))

    The function raises UsageError for rows that do not suit the model. A masked model needs its
    `tokenizer`, unless that is saved with it. With `predict`, the batches have no labels.
    """
    return _COLLATORS[models.head_of(models.unwrapped(model))](model, tokenizer, predict)


class _Collator:
    """Never runs the model for a batch, so that it works in the workers of a `DataLoader`."""

    needs: str
    """Completes the sentence "The model needs ...", with the option that writes such rows."""
    takes_pairs = False

    def __init__(self, model: Any, tokenizer: Any, predict: bool) -> None:
        inner = models.unwrapped(model)
        models.make_trainer_keep_boundaries(inner)
        self.name = type(inner).__name__
        self.config = inner.config
        self.predict = predict
        # A model with one type, or none, would fail on the second text of a pair.
        has_types = getattr(self.config, "type_vocab_size", 2) > 1
        self.takes_types = has_types and models.takes(inner, "token_type_ids")

    def __call__(self, rows: Sequence[Row]) -> Batch:
        if isinstance(rows, Sequence) and rows and _PAIR_COLUMNS[0] in rows[0]:
            return as_tensors(self.pairs(rows))
        check_rows(rows)
        return as_tensors(self.prediction(rows) if self.predict else self.training(rows))

    def training(self, rows: Sequence[Row]) -> Batch:
        raise NotImplementedError

    def prediction(self, rows: Sequence[Row]) -> Batch:
        return self.inputs(rows)

    def pairs(self, rows: Sequence[Row]) -> Batch:
        """All the chosen rows and then all the rejected ones, as TRL's trainers take them."""
        if not self.takes_pairs:
            raise self.unsuitable("they are preference pairs")
        batch = self.inputs([{"input_ids": row[name]} for name in _PAIR_COLUMNS for row in rows])
        return batch | {
            name: np.array([float(row[name]) for row in rows], np.float32)
            for name in _PAIR_NUMBERS
            if name in rows[0]
        }

    @property
    def pad_id(self) -> int | None:
        """Read for each batch, since a trainer may set it after the collator is made."""
        for config in (self.config, self.config.get_text_config()):
            if (pad_id := getattr(config, "pad_token_id", None)) is not None and pad_id >= 0:
                return int(pad_id)
        return None

    def inputs(self, rows: Sequence[Row], *, left: bool = False) -> Batch:
        """The batch without labels. Padded rows keep their length, for a fixed shape."""
        if is_packed(rows[0]):
            raise self.unsuitable("they are packed")
        width = width_of(rows)
        texts = [documents_of(row)[0] for row in rows]
        ids = [text["input_ids"] for text in texts]
        batch = {
            "input_ids": padded(ids, self.pad_id or 0, width, left=left),
            "attention_mask": padded([np.ones_like(each) for each in ids], 0, width, left=left),
        }
        if self.takes_types and "token_type_ids" in texts[0]:
            types = [text["token_type_ids"] for text in texts]
            batch["token_type_ids"] = padded(types, 0, width, left=left)
        return batch

    def labels(self, rows: Sequence[Row]) -> list[NDArray[Any]]:
        name = label_column(rows[0])
        if name is None:
            raise self.unsuitable("they have no labels", "To only predict, pass predict=True.")
        return [numbers_in(row, name) for row in rows]

    def check_classes(self, classes: NDArray[Any]) -> None:
        count = self.config.num_labels
        unknown = classes[~np.isin(classes, [NO_LOSS, *range(count)])]
        if unknown.size:
            raise self.unsuitable(
                f"they have the label {unknown[0]:g}, and its classes are 0 to {count - 1}",
                "Load the model with the num_labels or id2label of the output.",
            )

    def check_language(self, rows: Sequence[Row]) -> None:
        """A language model learns from the text itself, and would ignore any other labels."""
        for name in ("label", *ANSWER_COLUMNS):
            if name in rows[0] and "labels" not in rows[0]:
                remedy = f"To train on their text, call dataset.remove_columns({name!r})."
                raise self.unsuitable(f"they have the column {name!r}", remedy)
        if "labels" in rows[0] and not all(map(has_ids_as_labels, rows)):
            remedy = "To train on their text, call dataset.remove_columns('labels')."
            raise self.unsuitable("their labels are classes or a target's ids", remedy)

    def unsuitable(self, why: str, remedy: str = "") -> UsageError:
        message = f"the rows do not suit {self.name}: {why}. It needs {self.needs}. {remedy}"
        return UsageError(message.rstrip())


class _Causal(_Collator):
    needs = "texts or conversations"
    takes_pairs = True

    def __init__(self, model: Any, tokenizer: Any, predict: bool) -> None:
        super().__init__(model, tokenizer, predict)
        self.takes_types = False  # GPT-2 would embed a type as if it were a token.
        self.keeps_documents_apart = not predict and models.keeps_documents_apart(model)
        self.lacks_label_shift = not predict and models.lacks_label_shift(model)

    def prediction(self, rows: Sequence[Row]) -> Batch:
        """Padded on the left, so that each row's answer follows its last token."""
        return self.inputs(rows, left=True)

    def training(self, rows: Sequence[Row]) -> Batch:
        if "prompt_length" in rows[0] and "labels" not in rows[0]:
            return self.prediction(rows)
        self.check_language(rows)
        if self.lacks_label_shift:
            raise UsageError(
                f"{self.name} does not shift its labels, so it would learn to repeat each token. "
                "Train it inside its encoder-decoder model, or shift the labels in a collator of "
                "your own."
            )
        by_row = [documents_of(row) for row in rows]
        if is_packed(rows[0]) and self.keeps_documents_apart:
            return packed_batch(by_row, width_of(rows), self.pad_id or 0)
        documents = [document for documents in by_row for document in documents]
        batch = self.inputs(documents if is_packed(rows[0]) else rows)
        labels = [next_token_labels(document) for document in documents]
        return batch | {"labels": padded(labels, NO_LOSS, batch["input_ids"].shape[1])}

    def pairs(self, rows: Sequence[Row]) -> Batch:
        """For DPO, which has loss only after the prompt."""
        if "prompt_length" not in rows[0]:
            raise UsageError(
                "the preference pairs have no prompt_length. "
                "With a trainer, pass remove_unused_columns=False."
            )
        batch = super().pairs(rows)
        prompts = np.array([int(row["prompt_length"]) for row in rows] * 2)
        is_answer = np.arange(batch["input_ids"].shape[1]) >= prompts[:, None]
        return batch | {"completion_mask": batch["attention_mask"] * is_answer}


class _Masked(_Collator):
    needs = "texts"

    def __init__(self, model: Any, tokenizer: Any, predict: bool) -> None:
        super().__init__(model, tokenizer, predict)
        if not predict:
            tokenizer = models.tokenizer_with_mask(models.unwrapped(model), tokenizer)
            self.masking = transformers.DataCollatorForLanguageModeling(tokenizer)
            self.special_ids = tokenizer.all_special_ids

    def training(self, rows: Sequence[Row]) -> Batch:
        self.check_language(rows)
        if is_packed(rows[0]):
            rows = [document for row in rows for document in documents_of(row)]
        batch = self.inputs(rows)
        is_spared = np.isin(batch["input_ids"], self.special_ids) | (batch["attention_mask"] == 0)
        tensors = as_tensors({"inputs": batch["input_ids"], "special_tokens_mask": is_spared})
        ids, labels = self.masking.torch_mask_tokens(**tensors)
        return batch | {"input_ids": ids, "labels": labels}


class _EncoderDecoder(_Collator):
    needs = "a target for each text, from --target-column"

    def __init__(self, model: Any, tokenizer: Any, predict: bool) -> None:
        super().__init__(model, tokenizer, predict)
        # The model can shift the labels itself, but with label smoothing `Trainer` withholds them.
        self.shift = getattr(models.unwrapped(model), "prepare_decoder_input_ids_from_labels", None)

    def training(self, rows: Sequence[Row]) -> Batch:
        targets = self.labels(rows)
        if "labels" not in rows[0] or any(t.ndim != 1 or t.dtype.kind == "f" for t in targets):
            raise self.unsuitable("their labels are classes")
        if any(map(_has_token_labels, rows)):
            raise self.unsuitable("their labels belong to the tokens of the text")
        width = max(map(len, targets))
        labels = padded([target[target != NO_LOSS] for target in targets], NO_LOSS, width)
        batch = as_tensors(self.inputs(rows) | {"labels": labels})
        if self.shift:
            batch["decoder_input_ids"] = self.shift(labels=batch["labels"])
        return batch


def _has_token_labels(row: Row) -> bool:
    """Whether the labels have gaps that follow the text's tokens. A target has only padding."""
    labels, is_real = np.asarray(row["labels"]), real_tokens(row)
    has_loss = np.flatnonzero(labels != NO_LOSS)
    if labels.shape != is_real.shape or not has_loss.size:
        return False
    has_gaps = has_loss[-1] - has_loss[0] >= has_loss.size
    skips_a_prompt = has_ids_as_labels(row) and has_loss[0] > is_real.argmax()
    return bool(has_gaps or skips_a_prompt)


class _RowClasses(_Collator):
    needs = "a class or numbers for each row, from --label-column, or preference pairs"
    takes_pairs = True

    def inputs(self, rows: Sequence[Row], *, left: bool = False) -> Batch:
        # Some models classify a row by its last position, whatever stands there.
        return super().inputs(rows, left=getattr(self.config, "summary_type", None) == "last")

    def training(self, rows: Sequence[Row]) -> Batch:
        labels, count = self.labels(rows), self.config.num_labels
        shapes = {each.shape for each in labels}
        if shapes not in ({()}, {(count,)}):
            raise self.unsuitable(f"their labels are not one number or a list of {count}")
        values = np.array(labels)
        if values.ndim == 2 or count == 1:
            return self.inputs(rows) | {"labels": values.astype(np.float32)}
        self.check_classes(values)
        return self.inputs(rows) | {"labels": values.astype(np.int64)}


class _TokenClasses(_Collator):
    needs = "a class for each token, from --word-labels"

    def training(self, rows: Sequence[Row]) -> Batch:
        labels = self.labels(rows)
        masks = [real_tokens(row) for row in rows]
        if any(each.shape != mask.shape for each, mask in zip(labels, masks, strict=True)):
            raise self.unsuitable("they do not have a label for each token")
        labels = [each[mask] for each, mask in zip(labels, masks, strict=True)]
        self.check_classes(np.concatenate(labels))
        return self.inputs(rows) | {"labels": padded(labels, NO_LOSS, width_of(rows))}


class _Answers(_Collator):
    needs = "an answer's place in each row, from --answer-column"

    def training(self, rows: Sequence[Row]) -> Batch:
        if ANSWER_COLUMNS[0] not in rows[0]:
            raise self.unsuitable("they have no answers", "To only predict, pass predict=True.")
        left_padding = np.array([real_tokens(row).argmax() for row in rows])
        return self.inputs(rows) | {
            name: np.maximum(np.array([int(row[name]) for row in rows]) - left_padding, 0)
            for name in ANSWER_COLUMNS
        }


_COLLATORS: dict[models.Head, type[_Collator]] = {
    "causal": _Causal,
    "masked": _Masked,
    "encoder-decoder": _EncoderDecoder,
    "row classes": _RowClasses,
    "token classes": _TokenClasses,
    "answers": _Answers,
}
