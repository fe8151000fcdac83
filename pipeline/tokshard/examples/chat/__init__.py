"""Turns conversations into text with a model's chat template, and finds the ranges that have loss.

`conversations` reads the input forms. `sandbox` runs a template, and notes which message each
stretch of its output is written for. `probes` learns a template's habits from a few made-up
conversations, and `template` renders real ones. `splicing` is the fast layer: `symbols` proves
that a template only pastes some messages into fixed text, which is then done for a whole batch.
"""
