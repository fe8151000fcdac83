"""What tokshard says to people: logs, warnings, and the wording that messages share."""
