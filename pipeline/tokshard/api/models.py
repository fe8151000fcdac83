"""Finds out what a model of `transformers` needs of a batch. No family is known by name."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from tokshard.api.batches import as_tensors, packed_batch
from tokshard.errors import UsageError

Head = Literal["causal", "masked", "encoder-decoder", "row classes", "token classes", "answers"]

# By the end of a class's name, which models outside `transformers` spell the same way.
_HEADS: dict[str, Head] = {
    "ForSequenceClassification": "row classes",
    "ForTokenClassification": "token classes",
    "ForQuestionAnswering": "answers",
    "ForQuestionAnsweringSimple": "answers",
    "ForMaskedLM": "masked",
    "ForCausalLM": "causal",
}


def unwrapped(model: Any) -> Any:
    """The model itself, inside what PEFT, `torch.compile` or DDP have put around it."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        if isinstance(module, transformers.PreTrainedModel):
            return module
    raise UsageError(f"collator takes a model of transformers, not {type(model).__name__}.")


def head_of(model: Any) -> Head:
    names = [each.__name__ for each in type(model).__mro__]
    for name in names:
        for ending, head in _HEADS.items():
            if name.endswith(ending):
                return head
    if model.can_generate() and model.config.is_encoder_decoder:
        return "encoder-decoder"
    can_mask = set(names) & set(modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values())
    if can_mask and not getattr(model.config, "causal", False):
        return "masked"
    if model.can_generate():
        return "causal"
    raise UsageError(
        f"collator does not know what {names[0]} trains on. Load the model with a head, as "
        "AutoModelForCausalLM or AutoModelForSequenceClassification does."
    )


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def make_trainer_keep_boundaries(model: Any) -> None:
    """`Trainer` drops each column that `forward` does not name, before a collator sees a row.

    For a model with no `position_ids`, a packed row would then look like one long document. So
    `seq_lengths` is added to the signature that `forward` shows. What `forward` does is unchanged.
    """
    if takes(model, "position_ids") or takes(model, "seq_lengths"):
        return
    forward = type(model).forward
    signature = inspect.signature(forward)
    added = inspect.Parameter("seq_lengths", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = sorted([*signature.parameters.values(), added], key=lambda each: each.kind)
    forward.__signature__ = signature.replace(parameters=parameters)


def keeps_documents_apart(model: Any) -> bool:
    """Tries a causal model on two packed rows. If that fails, one document to a row is right."""
    return _passes(_packing_trial, model)


def lacks_label_shift(model: Any) -> bool:
    """Whether a causal model scores each token against its own label, and not the next token's."""
    return _passes(_first_label_trial, model)


def _passes(trial: Callable[[Any], bool], model: Any) -> bool:
    """Runs the model with its own kernels and on its own device. False if it cannot run."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            return trial(model.eval())
    except Exception:  # A model may fail in any way, as on a device that it is not made for.
        return False
    finally:
        for module, is_training in modes:
            module.training = is_training


def _first_label_trial(model: Any) -> bool:
    """A model that shifts its labels never reads the first one."""
    embeddings = unwrapped(model).get_input_embeddings()
    ids = torch.arange(2, device=embeddings.weight.device)[None] + embeddings.num_embeddings // 4
    scores = model(input_ids=ids).logits[0, 0].float()
    best, middling = scores.argsort(descending=True)[[0, len(scores) // 2]]
    low, high = (
        model(input_ids=ids, labels=torch.stack([first, ids[0, 1]])[None]).loss
        for first in (best, middling)
    )
    # Such a label is one of two, so it would move the loss by half the gap between the scores.
    return bool(high - low > (scores[best] - scores[middling]) / 4)


def _packing_trial(model: Any) -> bool:
    embeddings = unwrapped(model).get_input_embeddings()

    def logits(batch: dict[str, Any]) -> Any:
        inputs = {
            name: value.to(embeddings.weight.device) if torch.is_tensor(value) else value
            for name, value in as_tensors(batch).items()
            if name != "labels"
        }
        return model(**inputs).logits

    # Ids from the middle of the vocabulary, since special tokens lie at its ends.
    size = embeddings.num_embeddings
    ids = np.random.default_rng(0).integers(size // 4, size // 2, (3, 8))
    watched, first, second = ({"input_ids": each} for each in ids)
    # The neighbours only change places, so each expert of a mixture has as many tokens as before.
    packed = logits(packed_batch([[first], [second, watched]], 16, 0))[1, 8:]
    swapped = logits(packed_batch([[second], [first, watched]], 16, 0))[1, 8:]
    alone = logits({"input_ids": ids[:1], "use_cache": False})[0]
    # A leak can be faint, so the neighbours must not change one bit. A document that is alone goes
    # through other shapes, which round differently: that comparison is for wrong positions.
    rounding = 1e-3 if embeddings.weight.dtype.itemsize >= 4 else 0.05
    is_as_alone = (packed - alone).float().norm() <= rounding * alone.float().norm()
    return bool(torch.equal(packed, swapped) and is_as_alone)


def tokenizer_with_mask(model: Any, tokenizer: Any) -> Any:
    """The tokenizer that was given, or else the one that is saved with the model."""
    if tokenizer is None and model.name_or_path:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
        except (OSError, ValueError, TypeError):
            tokenizer = None
    # From a folder with no tokenizer in it, transformers makes one of special tokens alone.
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UsageError(
            f"{type(model).__name__} trains on masked tokens, and no tokenizer is saved with it "
            "to say which token is the mask. Pass one: collator(model, tokenizer=tokenizer)."
        )
    if tokenizer.mask_token_id is None:
        raise UsageError("the tokenizer has no mask token. Set its mask_token.")
    return tokenizer
