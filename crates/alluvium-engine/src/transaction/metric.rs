//! The numbers that a commit records about itself, under the names of Delta's `operationMetrics`.

use std::fmt;

macro_rules! metrics {
    ($($metric:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Metric {
            $($metric,)+
            /// The number of rows that passed the pipeline expectation of this name.
            Passed(String),
            /// The number of rows that failed the pipeline expectation of this name.
            Failed(String),
        }

        impl fmt::Display for Metric {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$metric => f.write_str($name),)+
                    Self::Passed(expectation) => write!(f, "expectation.{expectation}.passed"),
                    Self::Failed(expectation) => write!(f, "expectation.{expectation}.failed"),
                }
            }
        }
    };
}

metrics! {
    CopiedFilesSize = "copiedFilesSize",
    ExecutionTimeMs = "executionTimeMs",
    MaterializeSourceTimeMs = "materializeSourceTimeMs",
    MaxFileSize = "maxFileSize",
    MinFileSize = "minFileSize",
    NumAddedBytes = "numAddedBytes",
    NumAddedChangeFiles = "numAddedChangeFiles",
    NumAddedFiles = "numAddedFiles",
    NumConvertedFiles = "numConvertedFiles",
    NumCopiedFiles = "numCopiedFiles",
    NumCopiedRows = "numCopiedRows",
    NumDeletedFiles = "numDeletedFiles",
    NumDeletedRows = "numDeletedRows",
    NumDeletionVectorsAdded = "numDeletionVectorsAdded",
    NumDeletionVectorsRemoved = "numDeletionVectorsRemoved",
    NumDeletionVectorsUpdated = "numDeletionVectorsUpdated",
    NumFiles = "numFiles",
    NumFilesToDelete = "numFilesToDelete",
    NumOfFilesAfterRestore = "numOfFilesAfterRestore",
    NumOutputBytes = "numOutputBytes",
    NumOutputRows = "numOutputRows",
    NumRemovedBytes = "numRemovedBytes",
    NumRemovedFiles = "numRemovedFiles",
    NumRestoredFiles = "numRestoredFiles",
    NumRowsDroppedByWatermark = "numRowsDroppedByWatermark",
    NumSourceFiles = "numSourceFiles",
    NumSourceRows = "numSourceRows",
    NumStateBytesWritten = "numStateBytesWritten",
    NumStateRows = "numStateRows",
    NumTargetBytesAdded = "numTargetBytesAdded",
    NumTargetBytesRemoved = "numTargetBytesRemoved",
    NumTargetChangeFilesAdded = "numTargetChangeFilesAdded",
    NumTargetDeletionVectorsAdded = "numTargetDeletionVectorsAdded",
    NumTargetDeletionVectorsRemoved = "numTargetDeletionVectorsRemoved",
    NumTargetDeletionVectorsUpdated = "numTargetDeletionVectorsUpdated",
    NumTargetFilesAdded = "numTargetFilesAdded",
    NumTargetFilesRemoved = "numTargetFilesRemoved",
    NumTargetRowsCopied = "numTargetRowsCopied",
    NumTargetRowsDeleted = "numTargetRowsDeleted",
    NumTargetRowsInserted = "numTargetRowsInserted",
    NumTargetRowsMatchedDeleted = "numTargetRowsMatchedDeleted",
    NumTargetRowsMatchedUpdated = "numTargetRowsMatchedUpdated",
    NumTargetRowsNotMatchedBySourceDeleted = "numTargetRowsNotMatchedBySourceDeleted",
    NumTargetRowsNotMatchedBySourceUpdated = "numTargetRowsNotMatchedBySourceUpdated",
    NumTargetRowsUpdated = "numTargetRowsUpdated",
    NumUpdatedRows = "numUpdatedRows",
    NumVacuumedDirectories = "numVacuumedDirectories",
    P25FileSize = "p25FileSize",
    P50FileSize = "p50FileSize",
    P75FileSize = "p75FileSize",
    RemovedFilesSize = "removedFilesSize",
    RestoredFilesSize = "restoredFilesSize",
    RewriteTimeMs = "rewriteTimeMs",
    ScanTimeMs = "scanTimeMs",
    SizeOfDataToDelete = "sizeOfDataToDelete",
    SourceNumOfFiles = "sourceNumOfFiles",
    SourceTableSize = "sourceTableSize",
    TableSizeAfterRestore = "tableSizeAfterRestore",
}
