//! The Delta Lake protocol: actions, schemas, snapshots, checkpoints, deletion vectors and commits.
//!
//! Start at [`DeltaLog`], which loads a [`Snapshot`] of one table. A snapshot has a
//! [`TableDescriptor`] (protocol, schema and properties) and streams its files as [`FileBatch`]es.
//! A [`Transaction`] commits the next version. Comments cite PROTOCOL.md, the specification in the
//! `delta-io/delta` repository, by section title.
//!
//! This crate is internal to Alluvium and has no stable API. It does not depend on DataFusion.

mod actions;
mod checkpoint;
mod clock;
mod committer;
mod deletion_vector;
mod entries;
pub mod errors;
mod files;
mod log;
mod partition;
mod schema;
mod size;
mod snapshot;
mod stats;
mod storage;
mod table;
mod text;
mod transaction;
mod upkeep;

pub use actions::{
    Action, Add, Cdc, CommitInfo, DomainMetadata, Format, Metadata, PartitionValues, Protocol,
    Remove, Tags, Txn,
};
pub use clock::{Clock, SystemClock, before};
pub use committer::{Committer, Proposal, PutIfAbsent, Verdict};
pub use deletion_vector::{DeletionVectorDescriptor, DeletionVectorWriter, load_or_empty};
pub use entries::names::{CHANGE_FOLDER, CHANGE_TYPE};
pub use entries::tally::Totals;
pub use files::FileBatch;
pub use log::{
    ChangeFeed, ChangeFile, ChangeKind, ChangedRows, CommitChanges, DeltaLog, FileNames,
    FollowedCommit, HistoryEntry,
};
pub use partition::{
    NULL_FOLDER, format_partition_value, parse_partition_values, parse_partition_values_in,
    partition_directory,
};
pub use schema::{
    ArrayType, ColumnMappingMode, DataType, Evolution, Identity, IntervalType, MapType,
    StructField, StructType, is_collated, is_variant, variant_arrow_type,
};
pub use size::parse_size;
pub use snapshot::Snapshot;
pub use stats::{
    ColumnStats, FIRST_GREGORIAN_DAY, FIRST_GREGORIAN_INSTANT, FileStats, StatsColumn,
};
pub use storage::{
    DurableLocalStore, FileLocation, LOG_FOLDER, LocalStores, StoreRegistry, TableLocation,
    canonical_path, encode_path, is_absolute,
};
pub use table::{
    CLUSTERING_DOMAIN, Compression, Feature, IsolationLevel, Overrides, Place, TableConfig,
    TableDefinition, TableDescriptor, TableEdit, canonical_property_key, only_tunes_others,
};
pub use transaction::{
    Draft, Operation, ROW_TRACKING_DOMAIN, ReadSet, Relocator, RowMatcher, Transaction,
};
pub use upkeep::Upkeep;
