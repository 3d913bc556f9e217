//! Rows that a pipeline keeps from one batch to the next.
//!
//! A [`Store`] is a list of immutable files, its runs, in the table's folder. The table's log names
//! them, so they take effect with the commit of their batch, and only then. A batch writes one new
//! run for each store that it changed.

mod run;
mod store;
mod wanted;

use std::collections::HashSet;

use alluvium_engine::bind::views::stored_type_text;
use alluvium_log::TableLocation;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use self::run::Run;
pub(crate) use self::store::{FOREVER, Keeps, NO_WATERMARK, Store, payload, stored_form};
pub(crate) use self::wanted::Wanted;
use crate::errors;

/// What the log records of a query's state. `docs/pipelines.md` specifies it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// In microseconds, as are the next.
    pub watermark: Option<i64>,
    /// The latest time that each `WATERMARK` of the query has seen.
    pub latest_times: Vec<Option<i64>>,
    pub stores: Vec<Stored>,
    /// Whether the query has changed above its running aggregation, so that all groups are to be written anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outdates_rows: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// As in [`Layout::meaning`].
    meaning: String,
    /// Oldest first.
    runs: Vec<Run>,
}

/// What a query expects of one store.
#[derive(Clone)]
pub(crate) struct Layout {
    /// Says what the rows stand for. A store that was written under another is refused.
    pub meaning: String,
    /// Runs are read by these names. A column that one lacks is null.
    pub columns: Fields,
    pub keeps: Keeps,
}

impl Layout {
    /// For the columns of `rows`, which may change neither in number nor in type.
    pub fn fixed(purpose: &str, rows: &LogicalPlan, keeps: Keeps) -> Self {
        let types = rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().clone());
        Self::of_types(purpose, types.collect(), keeps)
    }

    pub fn of_types(purpose: &str, types: Vec<DataType>, keeps: Keeps) -> Self {
        let meaning = format!(
            "{purpose}: {}",
            types.iter().map(stored_type_text).join(", ")
        );
        let field = |(index, data_type)| Field::new(format!("c{index}"), data_type, true);
        Self {
            meaning,
            columns: types.into_iter().enumerate().map(field).collect(),
            keeps,
        }
    }
}

impl State {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn rows(&self) -> u64 {
        self.runs().map(|run| run.rows).sum()
    }

    /// The size of the runs that were written for the batch of this number.
    pub fn bytes_of(&self, batch: i64) -> u64 {
        self.runs()
            .filter(|run| run::batch_of(&run.name) == Some(batch))
            .map(|run| run.bytes)
            .sum()
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.stores.iter().flat_map(|store| &store.runs)
    }

    /// Fails unless the stores, if there are any yet, were written under `layouts`.
    pub fn check(&self, layouts: &[Layout]) -> Result<()> {
        let old = self.stores.iter().map(|store| &store.meaning).join("; ");
        let new = layouts.iter().map(|layout| &layout.meaning).join("; ");
        match self.stores.is_empty() || old == new {
            true => Ok(()),
            false => Err(errors::state_misfit(format!(
                "it holds [{old}], and the query needs [{new}]"
            ))
            .into()),
        }
    }

    /// One store for each of `layouts`.
    pub fn open(&self, table: &TableLocation, layouts: Vec<Layout>) -> Result<Vec<Store>> {
        self.check(&layouts)?;
        let runs = |index| {
            self.stores
                .get(index)
                .map(|store: &Stored| store.runs.clone())
        };
        let open =
            |(index, layout)| Store::new(table.clone(), layout, runs(index).unwrap_or_default());
        Ok(layouts.into_iter().enumerate().map(open).collect())
    }
}

/// Deletes the runs that no later batch can use, once the batch of this number has committed
/// `states`. These are the runs that were merged or have expired, and those of batches that failed.
pub(crate) async fn sweep(table: &TableLocation, batch: i64, states: Vec<&State>) -> Result<()> {
    let used: HashSet<_> = states
        .into_iter()
        .flat_map(State::runs)
        .map(|run| run.name.as_str())
        .collect();
    let files: Vec<_> = table
        .store()
        .list(Some(&run::folder(table)))
        .try_collect()
        .await?;
    for file in files {
        let name = file.location.filename().unwrap_or_default();
        // A later batch may be writing its runs, or have committed them already.
        if run::batch_of(name).is_some_and(|own| own <= batch) && !used.contains(name) {
            match table.store().delete(&file.location).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}
