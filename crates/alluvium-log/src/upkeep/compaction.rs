//! Writes the reconciled actions of several commits as one file (PROTOCOL.md,
//! "Log Compaction Files").

use std::ops::RangeInclusive;

use alluvium_error::Result;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use crate::entries::json::write_line;
use crate::entries::names;
use crate::snapshot::{Run, read_commits};
use crate::{Action, TableLocation};

pub(super) async fn write(table: &TableLocation, versions: RangeInclusive<i64>) -> Result<()> {
    let commits = read_commits(table, versions.clone()).try_collect().await?;
    let (Run { adds, removes }, state) = Run::replay(commits);
    let actions = (state.protocol.map(Action::Protocol).into_iter())
        .chain(state.metadata.map(Action::Metadata))
        .chain(state.txns.into_values().map(Action::Txn))
        .chain(state.domains.into_values().map(Action::DomainMetadata))
        .chain(adds.live_adds()?.into_iter().map(Action::Add))
        .chain(removes.into_iter().map(Action::Remove));
    let mut text = Vec::new();
    for action in actions {
        write_line(&mut text, &action)?;
    }
    // An empty file would be read as damaged.
    if !text.is_empty() {
        let suffix = format!(".{:020}.compacted.json", versions.end());
        let path = names::versioned(table, *versions.start(), &suffix);
        table.store().put(&path, text.into()).await?;
    }
    Ok(())
}
