"""The data that passes between the steps of a job: rows, columns, formats and their arrays."""
