//! The ledger: the record of the files that a table has loaded.
//!
//! It is stored outside the log, so it costs the table's readers nothing. It consists of immutable
//! segments under `_alluvium/loaded/`. A commit stores only the id of the newest segment, which
//! lists the earlier ones, so a segment takes effect only when its commit lands.
//!
//! A new segment absorbs each preceding one that is at most twice its size, which keeps the number
//! of segments logarithmic in the number of files.

use crate::format::OWN_FOLDER;
use std::collections::HashSet;

use alluvium_error::Error;
use alluvium_log::TableLocation;
use chrono::{DateTime, Utc};
use datafusion::error::Result;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::errors;
use crate::format::{FORMAT, decode};

/// The id of a ledger without files.
pub(crate) const EMPTY: i64 = 0;

#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    format: u64,
    /// The ids of the ledger's other segments, oldest first.
    earlier: Vec<i64>,
    files: Vec<String>,
}

pub(crate) struct Ledger {
    table: TableLocation,
    /// The segments with their ids, oldest first.
    segments: Vec<(i64, Segment)>,
    /// When the newest segment was written. A file modified after that has changed since it was
    /// loaded.
    pub saved: Option<DateTime<Utc>>,
}

fn path(table: &TableLocation, id: i64) -> Path {
    table
        .root()
        .clone()
        .join(OWN_FOLDER)
        .join("loaded")
        .join(format!("{id}.json"))
}

async fn read(table: &TableLocation, id: i64) -> Result<(Segment, DateTime<Utc>)> {
    let what = format!("the record of loaded files {table}/{OWN_FOLDER}/loaded/{id}.json");
    let file = table
        .store()
        .get(&path(table, id))
        .await
        .map_err(|error| errors::unreadable_state(&what, &error))?;
    let saved = file.meta.last_modified;
    Ok((decode(&file.bytes().await?, &what)?, saved))
}

impl Ledger {
    pub async fn open(table: &TableLocation, id: i64) -> Result<Self> {
        let (mut segments, mut saved) = (Vec::new(), None);
        if id != EMPTY {
            let (newest, time) = read(table, id).await?;
            let earlier: Vec<_> = newest.earlier.iter().map(|id| read(table, *id)).collect();
            let earlier = try_join_all(earlier)
                .await?
                .into_iter()
                .map(|(segment, _)| segment);
            segments.extend(newest.earlier.iter().copied().zip(earlier));
            segments.push((id, newest));
            saved = Some(time);
        }
        Ok(Self {
            table: table.clone(),
            segments,
            saved,
        })
    }

    pub fn files(&self) -> HashSet<&str> {
        self.segments
            .iter()
            .flat_map(|(_, segment)| &segment.files)
            .map(String::as_str)
            .collect()
    }

    /// A new ledger that also has `files`. It must be saved before its id is committed.
    pub fn with(&self, mut files: Vec<String>) -> NewLedger {
        let mut kept = self.segments.as_slice();
        while let [rest @ .., (_, last)] = kept
            && last.files.len() <= 2 * files.len()
        {
            files.extend_from_slice(&last.files);
            kept = rest;
        }
        let segment = Segment {
            format: FORMAT,
            earlier: kept.iter().map(|(id, _)| *id).collect(),
            files,
        };
        NewLedger {
            id: (Uuid::new_v4().as_u64_pair().1 >> 1).cast_signed(),
            table: self.table.clone(),
            segment,
        }
    }
}

#[derive(Clone)]
pub(crate) struct NewLedger {
    pub id: i64,
    table: TableLocation,
    segment: Segment,
}

impl NewLedger {
    pub async fn save(&self) -> Result<()> {
        let text = serde_json::to_vec(&self.segment).map_err(Error::from)?;
        Ok(self
            .table
            .store()
            .put(&path(&self.table, self.id), text.into())
            .await
            .map(drop)?)
    }
}
