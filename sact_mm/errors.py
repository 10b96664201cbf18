"""The error that commands report as one message, with no traceback."""


class UserError(ValueError):
    """A mistake in a file or a setting. The message names it and says what to change."""
