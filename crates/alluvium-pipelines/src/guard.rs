//! Protects a table's pipeline state from the commits of other statements.

use alluvium_engine::command::CommitHook;
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::bail;
use alluvium_log::Action;
use alluvium_sql::DerivedKind;
use datafusion::error::Result;

use crate::copy_into;
use crate::derived::{DOMAIN, Derivation};

/// The commit hook that refuses changes which would break a later refresh: replacing or restoring a
/// derived table, and changing the rows or columns of a materialized view.
///
/// When any other table is replaced, the hook also resets its record of the files that `COPY INTO`
/// has loaded.
pub struct GuardPipelines;

impl CommitHook for GuardPipelines {
    fn before(&self, commit: &mut Commit) -> Result<()> {
        let Some(base) = commit.base() else {
            return Ok(());
        };
        let (operation, actions) = (commit.operation(), commit.actions());
        let is_refresh = actions
            .iter()
            .any(|action| matches!(action, Action::DomainMetadata(set) if set.domain == DOMAIN));
        if !is_refresh && let Some(derivation) = Derivation::of(base)? {
            let changes_rows = |action: &Action| {
                matches!(action, Action::Add(file) if file.data_change)
                    || matches!(action, Action::Remove(file) if file.data_change)
            };
            let changes_columns = (commit.new_table())
                .is_some_and(|new| new.arrow_schema() != base.table().arrow_schema());
            let is_view = derivation.kind() == DerivedKind::MaterializedView;
            if operation.replaces_table()
                || operation == Operation::Restore
                || (is_view && (changes_columns || actions.iter().any(changes_rows)))
            {
                bail!(
                    EXPECT_TABLE_NOT_VIEW,
                    "{operation} cannot change a {}; change its source or its query, and refresh \
                     it",
                    derivation.kind().keywords()
                );
            }
            let removes_rows =
                |action: &Action| matches!(action, Action::Remove(file) if file.data_change);
            if operation.writes_rows()
                && actions.iter().any(removes_rows)
                && derivation.keeps_values()?
            {
                bail!(
                    EXPECT_TABLE_NOT_VIEW,
                    "{operation} cannot change rows that AUTO CDC keeps a history of, or completes from earlier events: the next event of their key would undo it; send an event, or change the source and refresh the table with FULL"
                );
            }
        }
        if operation.replaces_table() {
            commit.extend(copy_into::forget_files(base));
        }
        Ok(())
    }
}
