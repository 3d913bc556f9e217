//! The operation names that commits record in `commitInfo`, and `DESCRIBE HISTORY` shows.

use std::fmt;

macro_rules! operations {
    ($($operation:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Operation {
            $($operation,)+
        }

        impl Operation {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$operation => $name,)+
                }
            }

            /// The operation that `commit` records. `None` if it has none, or one that only other
            /// writers use.
            pub fn of(commit: &alluvium_log::CommitInfo) -> Option<Self> {
                match commit.operation.as_deref()? {
                    $($name => Some(Self::$operation),)+
                    _ => None,
                }
            }
        }
    };
}

operations! {
    Write = "WRITE",
    Delete = "DELETE",
    Update = "UPDATE",
    Merge = "MERGE",
    Truncate = "TRUNCATE",
    Transaction = "TRANSACTION",
    CopyInto = "COPY INTO",
    CreateTable = "CREATE TABLE",
    CreateTableAs = "CREATE TABLE AS SELECT",
    ReplaceTable = "REPLACE TABLE",
    ReplaceTableAs = "REPLACE TABLE AS SELECT",
    CreateOrReplaceTable = "CREATE OR REPLACE TABLE",
    CreateOrReplaceTableAs = "CREATE OR REPLACE TABLE AS SELECT",
    Clone = "CLONE",
    Convert = "CONVERT",
    Restore = "RESTORE",
    SetProperties = "SET TBLPROPERTIES",
    UnsetProperties = "UNSET TBLPROPERTIES",
    AddConstraint = "ADD CONSTRAINT",
    DropConstraint = "DROP CONSTRAINT",
    ClusterBy = "CLUSTER BY",
    AddColumns = "ADD COLUMNS",
    ChangeColumn = "CHANGE COLUMN",
    ChangeColumns = "CHANGE COLUMNS",
    RenameColumn = "RENAME COLUMN",
    DropColumns = "DROP COLUMNS",
    ReplaceColumns = "REPLACE COLUMNS",
    UpdateFieldMetadata = "UPDATE FIELD METADATA",
    UpdateTableMetadata = "UPDATE TABLE METADATA",
    AddFeature = "ADD FEATURE",
    DisableFeature = "DISABLE FEATURE",
    DropFeature = "DROP FEATURE",
    TruncateHistory = "TRUNCATE HISTORY",
    Optimize = "OPTIMIZE",
    Reorg = "REORG",
    ComputeStatistics = "COMPUTE STATS",
    Fsck = "FSCK",
    VacuumStart = "VACUUM START",
    VacuumEnd = "VACUUM END",
    CreateStreamingTable = "CREATE STREAMING TABLE",
    ReplaceStreamingTable = "REPLACE STREAMING TABLE",
    CreateFlow = "CREATE FLOW",
    DropFlow = "DROP FLOW",
    StreamingUpdate = "STREAMING UPDATE",
    CreateMaterializedView = "CREATE MATERIALIZED VIEW",
    RefreshMaterializedView = "REFRESH MATERIALIZED VIEW",
    Quarantine = "QUARANTINE",
}

impl Operation {
    /// Whether the operation changes rows on a statement's behalf, unlike maintenance or DDL. Only
    /// such a commit consumes the version of an idempotent write, and triggers auto compaction.
    pub fn writes_rows(self) -> bool {
        matches!(
            self,
            Self::Write
                | Self::Delete
                | Self::Update
                | Self::Merge
                | Self::Truncate
                | Self::Transaction
                | Self::CopyInto
                | Self::CreateTableAs
                | Self::ReplaceTableAs
                | Self::CreateOrReplaceTableAs
                | Self::StreamingUpdate
                | Self::CreateMaterializedView
                | Self::RefreshMaterializedView
                | Self::Quarantine
        )
    }

    /// Whether the operation replaces any existing table at its location. The table id is kept.
    pub fn replaces_table(self) -> bool {
        matches!(
            self,
            Self::ReplaceTable
                | Self::ReplaceTableAs
                | Self::CreateOrReplaceTable
                | Self::CreateOrReplaceTableAs
                | Self::Clone
                | Self::ReplaceStreamingTable
        )
    }

    /// Like [`replaces_table`](Self::replaces_table), for a commit of any writer. An operation that
    /// Alluvium does not have is judged by its name.
    pub fn has_replaced_table(commit: &alluvium_log::CommitInfo) -> bool {
        match Self::of(commit) {
            Some(operation) => operation.replaces_table(),
            None => (commit.operation.as_ref()).is_some_and(|name| name.contains("REPLACE")),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
