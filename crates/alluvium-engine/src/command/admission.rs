//! Which statements may run in an open transaction: those that a rollback can undo, and those that
//! change no more than the session.

use alluvium_error::bail;
use alluvium_sql::Statement;
use datafusion::error::Result;

use super::Command;
use crate::transaction::OpenTransaction;

pub(super) fn admit(
    open: &OpenTransaction,
    statement: &Statement,
    command: &dyn Command,
) -> Result<()> {
    let is_allowed = match statement {
        // Each statement of a block is admitted when it runs.
        Statement::Block(_) => true,
        Statement::Variable(_) | Statement::ExecuteImmediate(_) => !command.writes(),
        Statement::Insert(_)
        | Statement::Update(_)
        | Statement::Delete(_)
        | Statement::Merge(_)
        | Statement::Truncate(_)
        | Statement::TruncatePartitions(..) => command.target().is_some(),
        // Even their dry runs would take the transaction's changes for committed ones.
        Statement::Maintain(..) | Statement::Pipeline(_) => false,
        _ => {
            open.note_lasting_effect();
            !command.writes()
        }
    };
    if !is_allowed {
        bail!(
            TRANSACTION_NOT_SUPPORTED::STATEMENT,
            "{command} cannot run in a transaction, which takes queries, and INSERT, UPDATE, \
             DELETE, MERGE and TRUNCATE on a Delta table; run it before or after the transaction"
        );
    }
    Ok(())
}
