"""What a call adds to its commit, as `deltalake.transaction` has it."""

from typing import Any, NamedTuple


class Transaction(NamedTuple):
    """The version that an application has reached. `DeltaTable.transaction_version` reads it."""

    app_id: str
    version: int
    last_updated: int | None = None


class CommitProperties:
    """`custom_metadata` goes into the history. A commit is retried until it conflicts."""

    def __init__(
        self,
        custom_metadata: dict[str, Any] | None = None,
        max_commit_retries: int | None = None,
        app_transactions: list[Transaction] | None = None,
    ) -> None:
        self.custom_metadata = custom_metadata
        self.max_commit_retries = max_commit_retries
        self.app_transactions = app_transactions


class PostCommitHookProperties:
    """Whether a checkpoint, and the cleanup of the log, may follow the commit."""

    def __init__(
        self, create_checkpoint: bool = True, cleanup_expired_logs: bool | None = None
    ) -> None:
        self.create_checkpoint = create_checkpoint
        self.cleanup_expired_logs = cleanup_expired_logs
