//! Reads exactly the records of some spans.
//!
//! The last offset of a span may have no record: it may mark the end of a transaction, or have been
//! aborted or compacted away. So a span also ends at a later record, or at the partition's end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvium_error::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Span;
use super::client::{Client, is_passing};
use super::options::{KafkaOptions, LATEST};

const POLL: Duration = Duration::from_millis(100);

struct Progress {
    next: i64,
    end: i64,
    /// Whether the broker has said, during this read, that it has everything up to `end`.
    is_end_confirmed: bool,
}

/// Gives `take` each record of `spans`, which are different partitions of one topic. It is also
/// called while none comes, and stops the read by returning false.
pub(super) fn read(
    client: &Client,
    options: &KafkaOptions,
    spans: &[Span],
    take: &mut impl FnMut(Option<&BorrowedMessage>) -> bool,
) -> Result<()> {
    let (consumer, topic) = (&client.consumer, spans[0].topic.as_str());
    let list = |spans: &mut dyn Iterator<Item = (i32, i64)>| {
        let offsets = spans
            .map(|(partition, offset)| ((topic.to_owned(), partition), Offset::Offset(offset)));
        TopicPartitionList::from_topic_map(&offsets.collect())
            .map_err(|error| client.failure(error))
    };
    let all = list(
        &mut spans
            .iter()
            .map(|span| (span.partition, span.offsets.start)),
    )?;
    consumer
        .assign(&all)
        .map_err(|error| client.failure(error))?;
    let progress = |span: &Span| {
        (
            span.partition,
            Progress {
                next: span.offsets.start,
                end: span.offsets.end,
                is_end_confirmed: false,
            },
        )
    };
    let mut open: HashMap<_, _> = spans.iter().map(progress).collect();
    let mut waiting_since = None;
    while !open.is_empty() {
        let event = consumer.poll(POLL);
        let (partition, is_done) = match &event {
            Some(Ok(record)) if let Some(own) = open.get_mut(&record.partition()) => {
                if (own.next..own.end).contains(&record.offset()) && !take(Some(record)) {
                    break;
                }
                own.next = own.next.max(record.offset() + 1);
                (record.partition(), own.next >= own.end)
            }
            Some(Err(KafkaError::PartitionEOF(partition)))
                if let Some(own) = open.get_mut(partition) =>
            {
                (
                    *partition,
                    has_ended(client, options, (topic, *partition), own)?,
                )
            }
            Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => continue,
            Some(Err(error))
                if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) =>
            {
                options.lost(&format!(
                    "the topic {topic} has dropped records while they were read"
                ))?;
                continue;
            }
            Some(Err(error)) if !is_passing(error) => {
                return Err(client.failure(format!("the topic {topic}: {error}")));
            }
            _ if !take(None) => break,
            _ if waiting_since.get_or_insert_with(Instant::now).elapsed()
                < options.poll_timeout =>
            {
                continue;
            }
            _ => {
                return Err(client.failure(format!(
                    "no record of the topic {topic} came for {:?}",
                    options.poll_timeout
                )));
            }
        };
        waiting_since = None;
        if is_done {
            open.remove(&partition);
            consumer
                .pause(&list(&mut [(partition, 0)].into_iter())?)
                .map_err(|error| client.failure(error))?;
        }
    }
    consumer
        .unassign()
        .and_then(|()| consumer.resume(&all))
        .map_err(|error| client.failure(error))
}

/// Whether a span is complete, now that its partition has no more records. A leader that has just
/// taken over may show fewer than the one that was asked before, so that alone proves nothing.
fn has_ended(
    client: &Client,
    options: &KafkaOptions,
    (topic, partition): (&str, i32),
    own: &mut Progress,
) -> Result<bool> {
    let positions = client
        .consumer
        .position()
        .map_err(|error| client.failure(error))?;
    let position = positions
        .find_partition(topic, partition)
        .and_then(|found| found.offset().to_raw());
    if own.is_end_confirmed || position >= Some(own.end) {
        return Ok(true);
    }
    let latest = client.offsets_at([(topic.to_owned(), partition, LATEST)].into_iter(), options)?;
    if latest.get(topic).and_then(|own| own.get(&partition)) < Some(&own.end) {
        return options
            .lost(&format!(
                "partition {partition} of the topic {topic} no longer reaches the offset {}",
                own.end
            ))
            .map(|_| true);
    }
    own.is_end_confirmed = true;
    let again = client.consumer.seek(
        topic,
        partition,
        Offset::Offset(own.next),
        options.request_timeout,
    );
    again.map(|()| false).map_err(|error| client.failure(error))
}
