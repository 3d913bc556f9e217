//! A Delta table as the source of a streaming table.

use alluvium_engine::Work;
use alluvium_engine::bind::plain;
use alluvium_engine::bind::{Context, delta_relation};
use alluvium_engine::table::Table;
use alluvium_sql::Properties;

use super::{Increment, Offset, Position, SCAN_PREFIX, Slice, Start, StreamOptions, StreamSource};

pub(super) struct TableSource {
    pub table: Table,
    pub options: Properties,
}

impl StreamSource for TableSource {
    fn name(&self) -> String {
        self.table.id.to_string()
    }

    fn plan<'a>(
        &'a self,
        context: &'a Context<'a>,
        start: Option<&'a Position>,
    ) -> Work<'a, Increment> {
        Box::pin(async move {
            let (table, mut options) = (&self.table, StreamOptions::parse(context, &self.options)?);
            if let Some(Position::Table { offset, .. }) = start {
                options.start = Start::After(offset.clone());
            }
            let first = Offset::first(table, &options.start).await?;
            let slice = Slice::after(table, &first, &options).await?;
            let name = format!("{SCAN_PREFIX}{}", table.id);
            Ok(Increment {
                rows: match options.reads_changes {
                    true => plain(slice.changes(name, table, &first).await?),
                    false => delta_relation(&name, slice.rows)?,
                },
                widens_types: false,
                has_rows: !slice.is_empty,
                has_more: slice.end.version <= table.snapshot.version(),
                since: slice.since,
                end: Position::Table {
                    location: table.log.location().url().to_string(),
                    offset: slice.end,
                },
                ledger: None,
            })
        })
    }
}
