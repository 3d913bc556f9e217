//! Tells a topic from a later one of the same name, whose offsets stand for other records.
//!
//! Kafka gives each topic an id, but `rdkafka` does not show it. So a stream keeps hashes of the last
//! records that it read in one partition. Retention and compaction only ever remove records, so any
//! other record at those offsets belongs to another topic.

use std::hash::Hasher;
use std::ops::Range;

use alluvium_error::Result;
use rdkafka::Message;
use twox_hash::XxHash32;

use super::client::Client;
use super::options::KafkaOptions;
use super::{Span, reader};
use crate::kafka_position::Fingerprint;

/// Several, since an offset may mark the end of a transaction, or have been compacted away.
const OFFSETS: i64 = 8;

impl Fingerprint {
    /// Of the last offsets of `span`.
    pub(super) fn take(client: &Client, options: &KafkaOptions, span: &Span) -> Result<Self> {
        let offsets = span.offsets.start.max(span.offsets.end - OFFSETS)..span.offsets.end;
        let last = Span {
            offsets: offsets.clone(),
            ..span.clone()
        };
        Ok(Self {
            partition: span.partition,
            offsets,
            records: hashes(client, options, last)?,
        })
    }

    /// Whether it was taken of this very `topic`, whose partition has the offsets `kept` now.
    pub(super) fn fits(
        &self,
        client: &Client,
        options: &KafkaOptions,
        topic: &str,
        kept: Range<i64>,
    ) -> Result<bool> {
        let span = Span {
            topic: topic.to_owned(),
            partition: self.partition,
            offsets: self.offsets.start.max(kept.start)..self.offsets.end.min(kept.end),
        };
        let found = hashes(client, options, span)?;
        Ok(found.iter().all(|hash| self.records.contains(hash)))
    }
}

fn hashes(client: &Client, options: &KafkaOptions, span: Span) -> Result<Vec<u32>> {
    let mut hashes = Vec::new();
    if span.len() > 0 {
        reader::read(client, options, &[span], &mut |record| {
            hashes.extend(record.map(|record| {
                let mut hasher = XxHash32::with_seed(0);
                hasher.write(&record.offset().to_le_bytes());
                hasher.write(&record.timestamp().to_millis().unwrap_or(-1).to_le_bytes());
                hasher.write(record.key().unwrap_or_default());
                hasher.write(record.payload().unwrap_or_default());
                hasher.finish_32()
            }));
            true
        })?;
    }
    Ok(hashes)
}
