"""Builds the rule table of a Precompiled normalizer."""

import struct


def charsmap(rules):
    """The table for `rules`, a dict of strings. Each node of the trie gets a block of its own."""
    units, replacements = [0] * 256, b""

    def place(position, prefix):
        nonlocal replacements
        block = len(units)
        units.extend([0] * 256)
        units[position] |= (position ^ block) << 10
        if prefix in keys:
            units[position] |= 1 << 8
            units[block] = 1 << 31 | len(replacements)
            replacements += keys[prefix] + b"\0"
        size = len(prefix)
        for byte in sorted({key[size] for key in keys if key[:size] == prefix != key}):
            units[block ^ byte] = byte
            place(block ^ byte, prefix + bytes([byte]))

    keys = {key.encode(): value.encode() for key, value in rules.items()}
    place(0, b"")
    return struct.pack(f"<{1 + len(units)}I", 4 * len(units), *units) + replacements
