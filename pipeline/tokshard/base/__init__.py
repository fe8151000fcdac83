"""What every layer uses: rows, columns, arrays and counts, and the wording of logs and messages."""
