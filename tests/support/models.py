"""Tiny models with random weights, and the loss of documents that a model sees one at a time."""

import pytest

SIZES = {
    "vocab_size": 300,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 2,
    "initializer_range": 0.3,  # Large enough for any change in a batch to show in the loss.
}
_FURTHER_SIZES = {
    "llama": {"num_key_value_heads": 2},
    "mixtral": {"num_key_value_heads": 2},
    "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
    "t5": {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 2, "decoder_start_token_id": 2},
    "distilbert": {"hidden_dim": 32},
}


def tiny(family, head="CausalLM", attention=None, **config):
    """As `AutoModelFor` + `head` makes it, with dropout off."""
    torch = pytest.importorskip("torch")
    import transformers

    torch.manual_seed(0)
    settings = SIZES | _FURTHER_SIZES.get(family, {}) | config
    settings = transformers.AutoConfig.for_model(family, **settings)
    auto = getattr(transformers, f"AutoModelFor{head}")
    return auto.from_config(settings, attn_implementation=attention).eval()


def loss_alone(model, documents, labels=None):
    """A causal model's mean loss over the tokens of documents that it sees one at a time."""
    import torch

    logits = [model(torch.tensor([ids])).logits[0, :-1] for ids in documents]
    wanted = [label for each in labels or documents for label in each[1:]]
    return torch.nn.functional.cross_entropy(torch.cat(logits), torch.tensor(wanted)).item()


def arguments(settings, folder, **more):
    """For a trainer that takes all the rows as one batch."""
    return settings(
        str(folder / "checkpoints"),
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        per_device_train_batch_size=64,
        per_device_eval_batch_size=64,
        **more,
    )


def first_loss(trainer):
    """That of the trainer's first batch, by its own loader and its own loss, without dropout."""
    import torch

    torch.manual_seed(0)
    batch = trainer._prepare_inputs(next(iter(trainer.get_train_dataloader())))
    return trainer.compute_loss(trainer.model.eval(), batch).item()
