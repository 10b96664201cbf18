"""The error that commands report as one message, with no traceback."""

from sact_mm.utils.addresses import hide_passwords


class UserError(ValueError):
    """A mistake in a file or a setting. The message names it and says what to change, and holds no password."""

    def __init__(self, message: object = "") -> None:
        super().__init__(hide_passwords(str(message)))
