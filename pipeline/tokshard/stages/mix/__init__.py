"""The stage behind `tokshard mix`: it turns outputs of `run` into one training set.

`planner.py` opens the sources, and settles what becomes of their rows, or refuses them.

The set is defined without any randomness: each copy of a document has a key (`order.py`), and the
set is the copies in the order of their keys. That order is reached as a sort on disk is:

1. *Measure*: note each document's length, and whether it is held out. `cleaning/` may then remove
   documents, in rounds of its own. From the notes of those that are left, `choosing.py` fills the
   quotas, and `layout.py` divides the range of keys into buckets and parts.
2. *Scatter*: write the documents to temporary files, grouped by bucket. A large set takes several
   passes (`passes.py`).
3. *Gather*: for each part, read its buckets one at a time, sort each, pack the rows and write them.
   One large file is gathered in pieces, which are then joined.

No step holds more than one bucket in memory, and each task can be repeated alone.
"""
