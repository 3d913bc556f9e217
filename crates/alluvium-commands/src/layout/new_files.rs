//! Joins the small files that a transaction's statements wrote, before any reader sees them.

use std::sync::Arc;

use alluvium_engine::command::{Driver, Phase};
use alluvium_engine::transaction::Written;
use alluvium_exec::layout::{RewriteExec, RewriteSpec};
use alluvium_exec::session_time_zone;
use alluvium_exec::write::WriteSpec;
use alluvium_log::{Action, Add};
use datafusion::error::Result;

use super::bins;

/// Writing a larger file a second time would cost more than its readers gain.
const SMALL_BYTES: u64 = 4 << 20;
const DEFAULT_TARGET_BYTES: u64 = 128 << 20;

pub(crate) async fn join_new_files(written: &mut Written, driver: &Driver) -> Result<()> {
    let table = Arc::clone(written.draft.snapshot().table());
    let target = (table.config().target_file_size).unwrap_or(DEFAULT_TARGET_BYTES);
    let mut files = written.draft.new_files();
    files.retain(|file| {
        file.size.unsigned_abs() < SMALL_BYTES && file.clustering_provider.is_none()
    });
    let bins: Vec<_> = bins::by_partition(&table, files)
        .into_iter()
        .flat_map(|files| bins::pack(files, target))
        .filter(|bin| bin.len() > 1 || bin[0].deletion_vector.is_some())
        .map(Arc::from)
        .collect();
    if bins.is_empty() {
        return Ok(());
    }
    let root = written.table.log.location().url().clone();
    let node = RewriteExec::new(RewriteSpec {
        write: WriteSpec::new(root, Arc::clone(&table))
            .with_target_file_size(target)
            .in_time_zone(session_time_zone(&*driver.state)?),
        source: table,
        bins,
        copies: false,
    });
    let actions = driver.write(Phase::Physical(Arc::new(node))).await?.actions;
    written.track(&actions);
    let (mut removes, mut adds) = (Vec::new(), Vec::new());
    for action in actions {
        match action {
            Action::Remove(old) => removes.push(old),
            // To readers of the commit, these rows are new.
            Action::Add(new) => adds.push(Add {
                data_change: true,
                tags: None,
                ..new
            }),
            _ => {}
        }
    }
    written.draft.replace_files(removes, adds);
    Ok(())
}
