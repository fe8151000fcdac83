"""Raw tokens to output rows: templates, truncation, windows, padding and packing.

Everything works on whole batches. `resolving` decides what is to be done, `assembler` turns rows of
text into blocks of templated rows, and `padding` or `packing` gives the blocks their last shape.
`shaper.Shaper` runs them in that order.
"""
