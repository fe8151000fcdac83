"""The commands that look at a job or an output, and change nothing."""
