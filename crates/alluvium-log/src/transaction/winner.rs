//! A concurrent commit, seen as the rows that it added and deleted.
//!
//! A subset of a file's rows is represented as an `add` whose inline deletion vector hides all the
//! other rows, so that an ordinary scan can evaluate a predicate on just that subset.

use std::borrow::Cow;
use std::collections::HashMap;

use alluvium_error::Result;
use roaring::RoaringTreemap;

use crate::deletion_vector::load_or_empty;
use crate::entries::json::Actions;
use crate::storage::canonical_path;
use crate::{Add, CommitInfo, DeletionVectorDescriptor, Remove, TableLocation};

/// Operations that never undelete rows, so their deletion vectors need not be read to find added
/// rows.
const NEVER_REVIVING: [&str; 4] = ["DELETE", "MERGE", "UPDATE", "WRITE"];

pub(super) struct Winner<'a> {
    pub version: i64,
    pub actions: &'a Actions,
    pub info: CommitInfo,
    pub table: &'a TableLocation,
    adds: HashMap<Cow<'a, str>, &'a Add>,
}

impl<'a> Winner<'a> {
    pub fn new(version: i64, actions: &'a Actions, table: &'a TableLocation) -> Self {
        let adds = actions
            .adds
            .iter()
            .map(|add| (canonical_path(&add.path), add));
        Self {
            version,
            info: actions.commit_info(),
            adds: adds.collect(),
            actions,
            table,
        }
    }

    pub fn is_blind_append(&self) -> bool {
        self.info.is_blind_append == Some(true) && self.actions.removes.is_empty()
    }

    pub fn changes_rows(&self) -> bool {
        let Actions { adds, removes, .. } = self.actions;
        adds.iter().any(|add| add.data_change) || removes.iter().any(|remove| remove.data_change)
    }

    /// The `add` with which the winner re-added the file of `remove`, with a new deletion vector.
    pub fn successor(&self, remove: &Remove) -> Option<&'a Add> {
        self.adds
            .get(canonical_path(&remove.path).as_ref())
            .copied()
    }

    /// The deleted row positions of a file before and after the winner.
    pub async fn vectors(
        &self,
        old: &Remove,
        new: &Add,
    ) -> Result<(RoaringTreemap, RoaringTreemap)> {
        futures::try_join!(
            load_or_empty(old.deletion_vector.as_ref(), self.table),
            load_or_empty(new.deletion_vector.as_ref(), self.table)
        )
    }

    pub async fn added_rows(&self) -> Result<Vec<Add>> {
        let removes = self.actions.removes.iter();
        let removes: HashMap<_, _> = removes
            .map(|remove| (canonical_path(&remove.path), remove))
            .collect();
        let may_revive = !NEVER_REVIVING.contains(&self.info.operation.as_deref().unwrap_or(""));
        let mut added = Vec::new();
        for add in self.actions.adds.iter().filter(|add| add.data_change) {
            match removes.get(canonical_path(&add.path).as_ref()) {
                None => added.push(add.clone()),
                Some(remove) if may_revive => {
                    let (old, new) = self.vectors(remove, add).await?;
                    if !old.is_subset(&new) {
                        added.push(only(add, &(old - new)).unwrap_or_else(|| add.clone()));
                    }
                }
                Some(_) => {}
            }
        }
        Ok(added)
    }

    /// The rows that `remove` deleted. `None` if the commit lacks the details needed to read them,
    /// such as the file's size or partition values.
    pub async fn deleted_rows(&self, remove: &Remove) -> Result<Option<Add>> {
        let Some(add) = self.successor(remove) else {
            let is_described = remove.size.is_some() && remove.partition_values.is_some();
            return Ok(is_described.then(|| remove.clone().into_add()));
        };
        let (old, new) = self.vectors(remove, add).await?;
        Ok(only(add, &(new - old)))
    }
}

/// `file` with a deletion vector that hides everything but `rows`. `None` without a row count.
fn only(file: &Add, rows: &RoaringTreemap) -> Option<Add> {
    let mut others = RoaringTreemap::new();
    others.insert_range(0..u64::try_from(file.num_records()?).ok()?);
    let vector = DeletionVectorDescriptor::inline(&(others - rows))?;
    // Drop the statistics: tight bounds cover only the rows that are still live, not `rows`.
    let unbounded = Add {
        stats: None,
        ..file.clone()
    };
    Some(
        unbounded
            .with_num_records(file.num_records()?)
            .with_deletion_vector(vector),
    )
}
