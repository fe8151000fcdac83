"""How many passes bring the documents into their buckets.

A worker writes a *section* of documents at a time, and each bucket is later read from every
section. In one pass, the reads would therefore grow with the square of the corpus. So the first
pass only divides the documents among a few *groups* of neighbouring buckets, and each further pass
divides every group again. With 10,000 buckets, two passes that each divide a section 100 ways take
200 reads for it.
"""

from itertools import count

SECTION_BYTES = 64 << 20
LEAST_READ_BYTES = 256 << 10
"""One more pass is made if the reads of all passes would take less than this each, on average."""
BUCKETS_A_TASK = 8
"""A task of a later pass works through about as many documents as fill so many buckets."""
LEAST_BUCKETS_FOR_PIECES = 8
"""One worker gathers a smaller part sooner than several, whose pieces must then be copied."""
_LEAST_WAYS = 4
_USUAL_PIECES = 16


def group_sizes(buckets: int) -> list[int]:
    """For each pass, the buckets in one of its groups. The last pass has groups of one bucket."""
    for passes in count(1):
        ways = next(n for n in count(1) if n**passes >= buckets)
        if passes * ways * LEAST_READ_BYTES <= SECTION_BYTES or ways <= _LEAST_WAYS:
            break
    return [ways**later for later in reversed(range(passes))]


def piece_size(buckets: int) -> int | None:
    """The buckets in each piece of a part that has so many. None if it is best gathered whole."""
    if buckets < LEAST_BUCKETS_FOR_PIECES:
        return None
    return min(-(-buckets // _USUAL_PIECES), BUCKETS_A_TASK)
