"""The errors that reach a user as one message, without a traceback."""


class DsetaError(Exception):
    """Something that the user can put right; the message says what."""


class InputError(DsetaError, ValueError):
    """A file, message, query or setting breaks a rule; the message names the place and the rule."""


class QueryError(InputError):
    """A query breaks a rule. `field` is "" when the query as a whole does."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field, self.reason = field, reason

    def __str__(self) -> str:
        return f"{self.field or 'the query'} {self.reason}"


class FormatError(DsetaError):
    """A store or a published model is damaged, or in a format that this version does not know."""
