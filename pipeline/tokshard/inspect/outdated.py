"""Tells whether a set is older than what it was made of. It reads manifests, and no part."""

import contextlib
from collections.abc import Iterator

from tokshard.base.wording import one_line, some
from tokshard.errors import TokshardError
from tokshard.output.ledger import Ledger
from tokshard.output.output import Output
from tokshard.output.plan import Plan
from tokshard.stages.mix.plan import MixPlan
from tokshard.storage.folder import Folder


def changed_sources(plan: Plan | None) -> list[str]:
    """The places of a set's sources, benchmarks and earlier phase that have changed since.

    A place that is gone or incomplete has nothing to compare with.
    """
    return list(_changed(plan)) if isinstance(plan, MixPlan) else []


def _changed(plan: MixPlan) -> Iterator[str]:
    from tokshard.stages.mix.phases import phases_until

    benchmarks = [each.input for each in plan.cleaning.benchmarks] if plan.cleaning else []
    places = [(source.location, source.fingerprint) for source in plan.sources]
    for place, fingerprint in places + [(each.name, each.fingerprint) for each in benchmarks]:
        with contextlib.suppress(TokshardError):
            source = Output.open(place)
            if source.complete and source.manifest.fingerprint() != fingerprint:
                yield place
    for phase in plan.phases[-1:]:
        with contextlib.suppress(TokshardError):
            earlier = Ledger(Folder(phase.location)).plan
            if isinstance(earlier, MixPlan) and earlier.is_gathered:
                now = phases_until(earlier, phase.location)
                if [each.content() for each in now] != [each.content() for each in plan.phases]:
                    yield phase.location


def remark_on(changed: list[str]) -> str:
    return one_line(
        f"{some(changed)} changed after this set was made. Run its mix with --restart, or build."
    )
