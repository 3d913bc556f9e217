//! One task's writers of new rows and of change data.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use datafusion::error::Result;

use super::run::Run;
use crate::write::writer::{Leftovers, TableWriter};

#[derive(Debug, Clone, Copy)]
pub(super) enum ChangeType {
    Insert,
    Delete,
    UpdatePreimage,
    UpdatePostimage,
}

impl ChangeType {
    fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::UpdatePreimage => "update_preimage",
            Self::UpdatePostimage => "update_postimage",
        }
    }
}

pub(super) struct Outputs {
    data: TableWriter,
    change_data: Option<TableWriter>,
}

/// The rows that a task's writers still hold when it ends.
pub(super) struct Remains {
    pub data: Leftovers,
    pub change_data: Option<Leftovers>,
}

impl Outputs {
    /// The writers of one of `tasks` that run at the same time.
    pub fn new(run: &Run, tasks: usize) -> Result<Self> {
        let buffers = tasks * (1 + run.change_data.iter().len());
        let change_data = run
            .change_data
            .as_ref()
            .map(|feed| TableWriter::new(feed, buffers));
        Ok(Self {
            data: TableWriter::new(&run.data, buffers)?,
            change_data: change_data.transpose()?,
        })
    }

    /// Writes whole rows, with their row tracking columns if the table has any.
    pub async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.data.write(columns).await
    }

    /// Records whole rows in the change feed, if there is one.
    pub async fn write_change(&mut self, columns: &[ArrayRef], change: ChangeType) -> Result<()> {
        let (Some(writer), Some(first)) = (&mut self.change_data, columns.first()) else {
            return Ok(());
        };
        let kinds =
            StringViewArray::from_iter_values(std::iter::repeat_n(change.as_str(), first.len()));
        writer.write([columns, &[Arc::new(kinds)]].concat()).await
    }

    pub async fn finish(self) -> Result<Remains> {
        let change_data = match self.change_data {
            Some(writer) => Some(writer.finish().await?),
            None => None,
        };
        let data = self.data.finish().await?;
        Ok(Remains { data, change_data })
    }
}
