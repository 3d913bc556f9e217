//! Kafka as the source of a streaming table, and as the table of a query.

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_sql::ast::TableFunctionArgs;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{Increment, Position, StreamSource};
use crate::kafka::KafkaOptions;
use crate::kafka_position::KafkaPosition;

/// The rows of `read_kafka` without `STREAM`.
pub async fn read_kafka(context: &Context<'_>, args: &TableFunctionArgs) -> Result<LogicalPlan> {
    Ok(KafkaOptions::new(context, &args.args, &[], false)
        .await?
        .all(context)
        .await?
        .plan)
}

pub(super) struct KafkaSource {
    pub options: KafkaOptions,
    /// The positions of all Kafka sources that the query had at its last batch.
    pub earlier: Vec<KafkaPosition>,
}

impl StreamSource for KafkaSource {
    fn name(&self) -> String {
        self.options.name()
    }

    fn plan<'a>(
        &'a self,
        context: &'a Context<'a>,
        start: Option<&'a Position>,
    ) -> Work<'a, Increment> {
        Box::pin(async move {
            let own = start.and_then(Position::in_kafka);
            let next = self
                .options
                .clone()
                .next_batch(context, own, self.earlier.clone())
                .await?;
            Ok(Increment {
                rows: next.rows,
                end: Position::Kafka(next.end),
                ledger: None,
                has_rows: next.has_rows,
                has_more: next.has_more,
                widens_types: false,
                since: None,
            })
        })
    }
}

impl Position {
    pub fn in_kafka(&self) -> Option<KafkaPosition> {
        match self {
            Self::Kafka(position) => Some(position.clone()),
            _ => None,
        }
    }
}
