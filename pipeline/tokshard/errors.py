"""The errors that tokshard reports. A message says what, where, and what to do."""


class TokshardError(Exception):
    """Any failure that the command line prints without a traceback."""

    exit_code = 1


class DataError(TokshardError):
    """Bad input data, or a read or write that failed."""


class UsageError(TokshardError):
    """A bad job, option, column or output folder."""

    exit_code = 2


class TokenizerError(UsageError):
    """A tokenizer that cannot be found, understood or matched exactly."""


class TryAgainError(TokshardError):
    """Another run holds the output, or the time limit came."""

    exit_code = 75
