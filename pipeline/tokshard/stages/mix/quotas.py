"""How many tokens each source gives to the training split."""

import math
from fractions import Fraction

from tokshard.errors import UsageError
from tokshard.options.mix import Mix


def token_quotas(mix: Mix, names: list[str], available: list[int]) -> list[int]:
    """Raises UsageError for a quota that the `available` tokens and the epochs cannot fill."""
    weights = [
        Fraction(tokens if weight is None else str(weight))
        for (_, weight), tokens in zip(mix.sources, available, strict=True)
    ]
    for name, weight, tokens in zip(names, weights, available, strict=True):
        if weight and not tokens:
            raise UsageError(f"the source {name} has no training tokens. Leave it out.")
    if not any(weights):
        return [0] * len(names)
    shares = [weight / sum(weights) for weight in weights]
    most = [math.floor(Fraction(str(mix.max_epochs)) * tokens) for tokens in available]
    largest_budget = min(each / share for each, share in zip(most, shares, strict=True) if share)
    quotas = [math.floor((mix.max_tokens or largest_budget) * share) for share in shares]
    short = [index for index, quota in enumerate(quotas) if quota > most[index]]
    if short:
        worst = max(short, key=lambda index: quotas[index] / available[index])
        epochs = math.ceil(100 * Fraction(quotas[worst], available[worst])) / 100
        raise UsageError(
            f"the source {names[worst]} is to give {quotas[worst]:,} tokens, and has "
            f"{available[worst]:,} for training. That takes {epochs:g} epochs, and --max-epochs "
            f"is {mix.max_epochs:g}. Raise it, or lower --max-tokens to {int(largest_budget):,}."
        )
    return quotas
