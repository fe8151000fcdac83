"""Decides which documents a mix leaves out: copies, test questions, and rows of other splits.

A *position* numbers the rows of all the sources in order. A *stretch* is the range of positions
that one task measures. No task holds more than a stretch, or a *sector* of the keys, so the work
goes in rounds that take turns between the two:

1. *Measure* (`equal.py`), by stretch: write a key for the ids of each document and row.
2. *Match* (`equal.py`), by sector of the keys: pair each repeated key with its first holder.
3. *Sign* (`signing.py`), by stretch: fold what is left into words, look for the passages of
   `--exclude`, and write a key for each band of a MinHash sketch.
4. *Pair* (`near.py`), by sector of the keys: name a few earlier *candidates* for each document.
5. *Settle* (`near.py`), by stretch: compare each document with its candidates, exactly. One that
   is like a document of another stretch must wait for that verdict, so this round may repeat.
6. *List* (`listing.py`), by stretch: write `removed/`, which is all that the rest of a mix reads.

`--dedup exact` and the guard of the splits need only rounds 1, 2 and 6. `--exclude` adds round 3.
Rounds 1 to 4 hand their records on through `channels.py`, which in a large corpus takes rounds of
its own.
"""
