//! Some spans of Kafka as a table, read by one client for each core.

use std::fmt;
use std::sync::Arc;

use alluvium_exec::{Rereading, Source};
use alluvium_log::TableDescriptor;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::project_schema;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, SendableRecordBatchStream};
use rdkafka::message::BorrowedMessage;

use super::records::{Records, SCHEMA};
use super::{KafkaClients, KafkaOptions, Span, reader};

/// Another client pays only from this many records on.
const RECORDS_PER_CLIENT: i64 = 50_000;

#[derive(Clone)]
pub(super) struct KafkaScan {
    pub clients: Arc<KafkaClients>,
    pub options: Arc<KafkaOptions>,
    /// Sorted by topic. None is empty.
    pub spans: Vec<Span>,
}

impl fmt::Debug for KafkaScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KafkaScan({})", self.options.name)
    }
}

#[async_trait]
impl Source for KafkaScan {
    fn table(&self) -> Option<&TableDescriptor> {
        None
    }

    fn rereading(&self) -> Rereading {
        // Compaction may remove records in between.
        Rereading::Newer
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&SCHEMA)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![
            TableProviderFilterPushDown::Unsupported;
            filters.len()
        ])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&SCHEMA, projection)?;
        let part = |spans| {
            Arc::new(Share {
                scan: Self {
                    spans,
                    ..self.clone()
                },
                schema: Arc::clone(&schema),
            }) as _
        };
        let parts = shares(&self.spans, session.config().target_partitions())
            .into_iter()
            .map(part)
            .collect();
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            parts,
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// `spans` in up to `most` runs of about the same number of offsets.
fn shares(spans: &[Span], most: usize) -> Vec<Vec<Span>> {
    let all: i64 = spans.iter().map(Span::len).sum();
    let size = (all / most as i64 + 1).max(RECORDS_PER_CLIENT);
    let (mut shares, mut own, mut room) = (Vec::new(), Vec::new(), size);
    for mut span in spans.iter().cloned() {
        while span.len() > room {
            let middle = span.offsets.start + room;
            own.extend((room > 0).then(|| Span {
                offsets: span.offsets.start..middle,
                ..span.clone()
            }));
            shares.push(std::mem::take(&mut own));
            (span.offsets.start, room) = (middle, size);
        }
        room -= span.len();
        own.push(span);
    }
    shares.push(own);
    shares
}

#[derive(Debug)]
struct Share {
    scan: KafkaScan,
    schema: SchemaRef,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(Arc::clone(&self.schema), 2);
        let (
            KafkaScan {
                clients,
                options,
                spans,
            },
            schema,
            sender,
        ) = (self.scan.clone(), Arc::clone(&self.schema), stream.tx());
        let reads_headers = options.has_headers && schema.column_with_name("headers").is_some();
        stream.spawn_blocking(move || {
            for spans in spans
                .chunk_by(|one, other| one.topic == other.topic)
                .take_while(|_| !sender.is_closed())
            {
                let send = |records: Records| {
                    sender
                        .blocking_send(records.finish(&spans[0].topic, &schema))
                        .is_ok()
                };
                let mut records = Records::default();
                let mut take = |record: Option<&BorrowedMessage>| match record {
                    Some(record) => {
                        records.push(record, reads_headers);
                        !records.is_full() || send(std::mem::take(&mut records))
                    }
                    None => !sender.is_closed(),
                };
                clients.with(&options, |client| {
                    reader::read(client, &options, spans, &mut take)
                })?;
                if !records.is_empty() {
                    send(records);
                }
            }
            Ok(())
        });
        stream.build()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn shares_have_each_offset_once() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let span = |partition| Span {
                topic: "t".to_owned(),
                partition,
                offsets: 7..7 + 25_000 * rng.random_range(1..9),
            };
            let spans: Vec<_> = (0..seed as i32 % 5).map(span).collect();
            let most = 1 + seed as usize % 4;
            let shares = shares(&spans, most);
            assert!(shares.len() <= most, "seed {seed}");
            for span in spans {
                let parts = shares
                    .iter()
                    .flatten()
                    .filter(|part| part.partition == span.partition);
                let end = parts.fold(span.offsets.start, |next, part| {
                    assert!(part.offsets.start == next && part.len() > 0, "seed {seed}");
                    part.offsets.end
                });
                assert_eq!(end, span.offsets.end, "seed {seed}");
            }
        }
    }
}
