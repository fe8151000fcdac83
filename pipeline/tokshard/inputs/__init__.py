"""Inputs become shards, and shards become batches of rows.

The planner calls `discovery.discover`, then `reading.survey_input` for each input with a new stamp,
then `kept.kept_schema`. A worker uses a `reading.Reader`. None of the results depends on the number
of workers.
"""
