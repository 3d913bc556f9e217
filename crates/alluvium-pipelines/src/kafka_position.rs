//! How far a stream has read Kafka. A record may have this whether or not the build can read Kafka.

use std::collections::BTreeMap;
use std::ops::Range;

use alluvium_spark::Relation;
use serde::{Deserialize, Serialize};

/// By topic and partition.
pub(crate) type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KafkaPosition {
    /// The id of the cluster, whose offsets mean nothing in another.
    pub cluster: Option<String>,
    /// The next offset to read.
    pub offsets: Offsets,
    /// By topic. One that has never had a record has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fingerprints: BTreeMap<String, Fingerprint>,
}

/// The records that a range of offsets had, which tell a topic from a later one of the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub partition: i32,
    pub offsets: Range<i64>,
    /// A hash of each record's offset, time, key and value.
    pub records: Vec<u32>,
}

/// The next batch of a stream.
pub(crate) struct KafkaBatch {
    pub rows: Relation,
    pub end: KafkaPosition,
    pub has_rows: bool,
    pub has_more: bool,
}
