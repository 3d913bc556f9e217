//! Row tracking: each new file gets a range of row ids above the table's high-water mark
//! (PROTOCOL.md, "Writer Requirements for Row Tracking").

use std::collections::HashSet;

use alluvium_error::Result;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::json;

use crate::{Action, Add, DomainMetadata, Snapshot, errors};

pub const DOMAIN: &str = "delta.rowTracking";
const NONE_ASSIGNED: i64 = -1;

#[derive(Clone)]
pub(super) struct RowIds {
    version: i64,
    recorded: i64,
    high_water_mark: i64,
}

impl RowIds {
    /// Starts assigning for the commit `version`, which follows `previous`.
    pub fn after(previous: Option<&Snapshot>, version: i64) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Configuration {
            row_id_high_water_mark: i64,
        }
        let configuration = previous
            .and_then(|snapshot| snapshot.domain(DOMAIN))
            .map(serde_json::from_str::<Configuration>);
        let recorded = match configuration.transpose() {
            Ok(configuration) => {
                configuration.map_or(NONE_ASSIGNED, |parsed| parsed.row_id_high_water_mark)
            }
            Err(error) => {
                return Err(errors::damaged_domain(DOMAIN, &error));
            }
        };
        Ok(Self {
            version,
            recorded,
            high_water_mark: recorded,
        })
    }

    /// Sets `baseRowId` and `defaultRowCommitVersion`. A re-added file keeps the values that it
    /// has.
    pub fn assign(&mut self, add: &Add) -> Result<Add> {
        let mut add = add.clone();
        add.default_row_commit_version.get_or_insert(self.version);
        if add.base_row_id.is_none() {
            let rows = add
                .num_records()
                .ok_or_else(|| errors::row_count_needed(&add.path, "row tracking"))?;
            let exhausted = || errors::damaged_domain(DOMAIN, "it leaves no more row ids");
            add.base_row_id = Some(self.high_water_mark.checked_add(1).ok_or_else(exhausted)?);
            self.high_water_mark = self
                .high_water_mark
                .checked_add(rows)
                .ok_or_else(exhausted)?;
        }
        Ok(add)
    }

    /// The action that records the new high-water mark, if it moved.
    pub fn finish(self) -> Option<Action> {
        (self.high_water_mark != self.recorded).then(|| {
            let configuration = json!({"rowIdHighWaterMark": self.high_water_mark}).to_string();
            Action::DomainMetadata(DomainMetadata {
                domain: DOMAIN.to_owned(),
                configuration,
                removed: false,
            })
        })
    }
}

/// The `add` actions, with `dataChange = false`, that re-add each file without row ids, so that the
/// commit assigns them. Skips files that `actions` already add or remove.
pub(super) async fn backfill(snapshot: &Snapshot, actions: &[Action]) -> Result<Vec<Action>> {
    let touched: HashSet<_> = actions
        .iter()
        .filter_map(|action| match action {
            Action::Add(add) => Some(add.key()),
            Action::Remove(remove) => Some(remove.key()),
            _ => None,
        })
        .collect();
    let mut backfill = Vec::new();
    let mut batches = snapshot.files();
    while let Some(batch) = batches.try_next().await? {
        let untouched = batch
            .retain(|row| !touched.contains(&batch.key(row)))
            .live_adds()?;
        let lacks_ids =
            |add: &Add| add.base_row_id.is_none() || add.default_row_commit_version.is_none();
        backfill.extend(untouched.into_iter().filter(lacks_ids).map(Action::Add));
    }
    Ok(backfill)
}
