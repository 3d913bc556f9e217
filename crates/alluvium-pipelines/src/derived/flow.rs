//! A flow: one query that writes to a streaming table, with its own progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvium_engine::bind::Context;
use alluvium_log::TableLocation;
use alluvium_sql::{ChangeRules, DerivedKind, parse_change_rules};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::cdc::Feed;
use crate::errors;
use crate::source::{Inputs, Position, Taken};
use crate::state::State;
use crate::stateful::{StreamPlan, reads_stream};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Flow {
    /// In lower case. The table's own query has an empty one.
    pub name: String,
    pub text: Text,
    /// For `AUTO CDC`, the clauses from `KEYS` on.
    pub changes: Option<String>,
    /// Whether it is an aggregation that no watermark ends.
    pub changes_rows: bool,
    pub once: bool,
    /// Whether a flow that runs once has done so.
    pub is_done: bool,
    /// The locations of the Delta tables that it read when it last ran.
    pub reads: BTreeSet<String>,
    pub positions: BTreeMap<String, Position>,
    pub state: State,
}

/// A flow's query, bound to the next batch of each of its streams.
pub(super) struct NextBatch<'a> {
    pub context: Context<'a>,
    pub rows: LogicalPlan,
    pub plan: StreamPlan,
    pub feed: Option<Feed>,
    pub taken: Taken,
}

impl NextBatch<'_> {
    /// A plan with the columns that the flow gives its table.
    pub fn shape(&self) -> &LogicalPlan {
        self.feed.as_ref().map_or(&self.rows, |feed| &feed.shape)
    }
}

impl Flow {
    pub fn new(name: String, text: Text) -> Self {
        Self {
            name,
            text,
            changes: None,
            changes_rows: false,
            once: false,
            is_done: false,
            reads: BTreeSet::new(),
            positions: BTreeMap::new(),
            state: State::default(),
        }
    }

    pub fn change_rules(&self) -> Result<Option<ChangeRules>> {
        Ok(self
            .changes
            .as_deref()
            .map(parse_change_rules)
            .transpose()?)
    }

    /// Binds the next batch, and advances the positions past it. Fails if the query cannot be run
    /// one batch at a time.
    pub async fn next_batch<'a>(
        &mut self,
        outer: &Context<'a>,
        table: &TableLocation,
    ) -> Result<NextBatch<'a>> {
        let inputs = Arc::new(Inputs::new(table, self.positions.clone()));
        let context = self.text.context(outer, Some(Arc::clone(&inputs)))?;
        let rows = self
            .text
            .bind(&context, DerivedKind::StreamingTable, &mut self.reads)
            .await?;
        let mut taken = inputs.taken().await;
        let plan = if self.once && !reads_stream(&rows)? {
            taken.has_rows = true;
            StreamPlan::whole(rows.clone())
        } else {
            StreamPlan::new(&context, &rows)?
        };
        let feed = match self.change_rules()? {
            Some(_) if plan.changes_rows() => {
                return Err(errors::cannot_stream(
                    "The source of AUTO CDC is an aggregation that no WATERMARK ends",
                )
                .into());
            }
            Some(rules) => Some(Feed::new(&context, rules, &rows)?),
            None => None,
        };
        // A source that the query no longer reads keeps its position, in case it comes back. In
        // Kafka, the sources that it does read have taken the position over.
        let reads_kafka = taken
            .positions
            .values()
            .any(|position| position.in_kafka().is_some());
        self.positions
            .retain(|_, position| !reads_kafka || position.in_kafka().is_none());
        self.positions.extend(taken.positions.clone());
        (self.is_done, self.changes_rows) = (self.once && !taken.has_more, plan.changes_rows());
        Ok(NextBatch {
            context,
            rows,
            plan,
            feed,
            taken,
        })
    }
}
