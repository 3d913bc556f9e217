//! How far a stream has read Kafka. A record may have this whether or not the build can read Kafka.

use std::collections::BTreeMap;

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
}

/// The next batch of a stream.
pub(crate) struct KafkaBatch {
    pub rows: Relation,
    pub end: KafkaPosition,
    pub has_rows: bool,
    pub has_more: bool,
}
