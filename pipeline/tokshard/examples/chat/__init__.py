"""Turns conversations into text with a model's chat template, and finds the ranges that have loss.

1. Reading: `stored` makes values of columns, `conversations` puts a row together from those, and
   `messages` and `calls` read the forms that people have.
2. Writing one conversation, in `template`: `renderer` gives it the form that the template takes,
   `sandbox` runs the template while `trace` notes which message each stretch is written for,
   `turns` finds what has loss, and `dropped` what was left out. They learn a template's habits, and
   check their results, on the made-up conversations of `outlines`.
3. Writing a batch, in `writer`. `splicing` is its fast layer: rows are grouped by their
   `shapes`, and `patterns` proves with `symbols` that a template only pastes a shape's texts into
   fixed text, which is then done for many rows at once.
"""
