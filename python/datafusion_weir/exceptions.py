"""What Weir raises. The names at the end are those of `deltalake.exceptions`."""


class WeirError(Exception):
    """Any failure of Weir's. Its message gives the cause and the remedy.

    Attributes:
        table: The location of the table that it is about, if any.
        may_have_committed: Whether the write may be in the table, whole, although it failed. That happens when
            the store stops answering during a commit. A retry is then safe only with an application version.
    """

    def __init__(self, message: str = "", table: str | None = None, may_have_committed: bool = False) -> None:
        super().__init__(message)
        self.table = table
        self.may_have_committed = may_have_committed


class ConflictError(WeirError):
    """Another writer changed the table first. Nothing was committed, and a retry is safe. It needs a new stream."""


class StorageError(WeirError):
    """The object store or the disk failed."""


class DamagedError(StorageError):
    """The table's log or files are missing or malformed."""


class InputError(WeirError):
    """The statement, its arguments or its rows are not valid. A retry would fail again."""


class NotFoundError(InputError):
    """There is no such table or version."""


class AlreadyExistsError(InputError):
    """There is already a table with that name, or at that location."""


class SchemaMismatchError(InputError):
    """A batch has other columns than the first, or `write_deltalake` was given other columns than the table's."""


class UnsupportedError(InputError):
    """The table or the call needs something that Weir does not implement."""


class TooLargeError(InputError):
    """Something that must be in memory whole, such as one row, is too large for the memory limit."""


DeltaError = WeirError
CommitFailedError = ConflictError
DeltaProtocolError = UnsupportedError
TableNotFoundError = NotFoundError
