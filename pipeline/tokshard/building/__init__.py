"""`tokshard build`: brings all the `run` and `mix` steps of one build file up to date.

A build keeps no record of its own. Each step's output says what it was made of, so whatever stopped
a build, the next one finds what is left to do by asking each step in turn.
"""
