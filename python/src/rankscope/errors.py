"""Expected failures. Each message names the thing, the cause and the way out."""


class RankscopeError(Exception):
    """A failure that the user can act on. The command line prints it without a traceback."""


class WriteError(RankscopeError):
    """A commit did not reach the disk. Nothing was lost, and it can be tried again."""
