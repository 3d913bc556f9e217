//! `read_kafka`, as a query's table and as the source of a streaming table.
//!
//! No offset is ever committed to Kafka. A batch is a range of offsets in each partition, which is
//! fixed when it is planned, and stored with its rows.

mod blame;
mod client;
mod connection;
mod fingerprint;
mod options;
mod plan;
mod reader;
mod records;
mod scan;

pub(crate) use self::blame::name_the_record;
pub use self::client::KafkaClients;
pub(crate) use self::options::KafkaOptions;

/// Some offsets of one partition.
#[derive(Debug, Clone)]
struct Span {
    topic: String,
    partition: i32,
    offsets: std::ops::Range<i64>,
}

impl Span {
    fn len(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }

    fn halves(&self) -> [Self; 2] {
        let middle = self.offsets.start + self.len() / 2;
        [self.offsets.start..middle, middle..self.offsets.end].map(|offsets| Self {
            offsets,
            ..self.clone()
        })
    }
}
