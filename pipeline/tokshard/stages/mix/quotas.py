"""How many tokens each source, and each value of `--balance`, gives to the training split."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from tokshard.errors import UsageError
from tokshard.options.mix import Mix


@dataclass
class Supply:
    """The training tokens of a source, or of one of its values."""

    by_earlier_copies: Counter[int] = field(default_factory=Counter)
    """By how often the sets of `--after` have taken their documents."""

    @classmethod
    def after(cls, tokens: int, taken: int) -> "Supply":
        """For an estimate: as if earlier sets had taken so many of the tokens, evenly."""
        epochs, rest = divmod(taken, max(tokens, 1))
        return cls(Counter({epochs: tokens - rest, epochs + 1: rest}))

    @property
    def tokens(self) -> int:
        return self.by_earlier_copies.total()

    def needed_for(self, epochs: int) -> int:
        """The tokens to take, so that every document has come this often."""
        supply = self.by_earlier_copies.items()
        return sum(tokens * (epochs - copies) for copies, tokens in supply if copies < epochs)

    def left(self, max_epochs: float) -> int:
        whole, part = divmod(Fraction(str(max_epochs)), 1)
        ahead = sum(tokens for copies, tokens in self.by_earlier_copies.items() if copies > whole)
        return self.needed_for(whole) + max(math.floor(part * self.tokens) - ahead, 0)

    def divide(self, quota: int) -> tuple[int, int]:
        """The whole epochs that a quota reaches, and the tokens that remain of it."""
        if not self.tokens:
            return 1, 0  # Documents that are all empty come once.
        most = max(self.by_earlier_copies) + quota // self.tokens
        epochs = bisect_right(range(most + 1), quota, key=self.needed_for) - 1
        return epochs, quota - self.needed_for(epochs)


def token_quotas(mix: Mix, names: list[str], supplies: list[list[Supply]]) -> list[int]:
    """`supplies` has those of each source's values. Raises UsageError if they do not suffice."""
    sizes = [sum(each.tokens for each in own) for own in supplies]
    most = [_left(own, mix.max_epochs) for own in supplies]
    weights = [
        Fraction(tokens if weight is None else str(weight))
        for (_, weight), tokens in zip(mix.sources, most if mix.after else sizes, strict=True)
    ]
    for name, weight, tokens, left in zip(names, weights, sizes, most, strict=True):
        if weight and not tokens:
            raise UsageError(f"the source {name} has no training tokens. Leave it out.")
        if weight and mix.after and not left:
            raise UsageError(
                f"the sets of --after have used up the source {name}, as far as --max-epochs "
                f"{mix.max_epochs:g} allows. Raise that, or leave the source out."
            )
    if not any(weights):
        return [0] * len(names)
    total = sum(weights)
    shares = [weight / total for weight in weights]
    largest_budget = min(each / share for each, share in zip(most, shares, strict=True) if share)
    quotas = [math.floor((mix.max_tokens or largest_budget) * share) for share in shares]
    if short := [index for index, quota in enumerate(quotas) if quota > most[index]]:
        worst = max(short, key=lambda index: quotas[index] / sizes[index])
        raise UsageError(
            f"the source {names[worst]} is to give {quotas[worst]:,} tokens, and has "
            f"{sizes[worst]:,} for training. That takes "
            f"{_epochs_for(quotas[worst], supplies[worst]):g} epochs"
            f"{' with those of --after' if mix.after else ''}, and --max-epochs is "
            f"{mix.max_epochs:g}. Raise it, or lower --max-tokens to {int(largest_budget):,}."
        )
    return quotas


def _left(supplies: Iterable[Supply], max_epochs: float) -> int:
    return sum(each.left(max_epochs) for each in supplies)


def _epochs_for(quota: int, supplies: list[Supply]) -> float:
    """Rounded up to hundredths."""
    return bisect_left(range(1 << 60), quota, key=lambda n: _left(supplies, n / 100)) / 100


def value_quotas(mix: Mix, quota: int, supplies: dict[str, Supply]) -> dict[str, int]:
    """Divides a source's quota. A value that cannot give its share gives all that it has left."""
    left = {value: supply.left(mix.max_epochs) for value, supply in supplies.items()}
    weights = {
        value: Fraction(supply.tokens**mix.balance_power)
        for value, supply in supplies.items()
        if left[value]
    }
    quotas, open_weight = dict.fromkeys(supplies, 0), sum(weights.values())
    for value in sorted(weights, key=lambda value: left[value] / weights[value]):
        share = quota * weights[value] / open_weight
        quotas[value] = min(math.floor(share), left[value])
        if share >= left[value]:
            quota, open_weight = quota - left[value], open_weight - weights[value]
    return quotas
