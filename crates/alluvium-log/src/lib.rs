//! The Delta Lake protocol: actions, schemas, snapshots, checkpoints, deletion vectors and commits.
//!
//! This crate is internal to Alluvium and has no stable API. It knows nothing of DataFusion.

mod actions;
mod checkpoint;
mod clock;
mod deletion_vector;
mod error;
mod files;
mod log;
mod partition;
mod schema;
mod snapshot;
mod stats;
mod storage;
mod table;
mod text;
mod transaction;

pub use actions::{
    Action, Add, Cdc, CommitInfo, DomainMetadata, Format, Metadata, PartitionValues, Protocol,
    Remove, Tags, Txn,
};
pub use clock::{Clock, SystemClock};
pub use deletion_vector::{DeletionVectorDescriptor, DeletionVectorWriter};
pub use error::{Cause, Conflict, Error, Result};
pub use files::FileBatch;
pub use log::{
    ChangeFeed, ChangeFile, ChangeKind, ChangedRows, CommitChanges, DeltaLog, HistoryEntry,
};
pub use partition::{format_partition_value, parse_partition_values, partition_directory};
pub use schema::{
    ArrayType, ColumnMappingMode, DataType, MapType, StructField, StructType, is_variant,
    variant_arrow_type,
};
pub use snapshot::Snapshot;
pub use stats::{ColumnStats, FileStats, StatsColumn};
pub use storage::{
    DurableLocalStore, FileLocation, LocalStores, StoreRegistry, TableLocation, encode_path,
};
pub use table::{
    Compression, Feature, IsolationLevel, TableConfig, TableDefinition, TableDescriptor,
    canonical_property_key,
};
pub use transaction::{FileMatcher, Operation, ReadSet, Transaction};
