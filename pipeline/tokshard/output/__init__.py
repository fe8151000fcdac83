"""What an output folder remembers: its settings, plan, receipts, locks and manifest.

Two rules make every crash harmless. A file appears under its name whole or not at all. A shard
counts as finished only if its receipt has the key that the plan asks for and its part has the
bytes that the receipt describes. So no step has to be undone: whatever fails the test is redone.
"""
