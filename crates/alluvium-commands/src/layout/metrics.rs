//! The metrics of `OPTIMIZE` and `REORG`, in the layouts of Spark's result row and commit history.

use std::collections::HashSet;
use std::sync::Arc;

use alluvium_engine::transaction::Metric;
use alluvium_exec::layout::CUBE_TAG;
use alluvium_log::{Action, Add, TableDescriptor};
use itertools::Itertools;
use serde_json::{Value, json};

pub(super) const RESULT: &str = "path STRING, metrics STRUCT<
    numFilesAdded BIGINT, numFilesRemoved BIGINT,
    filesAdded STRUCT<min BIGINT, max BIGINT, avg DOUBLE, totalFiles BIGINT, totalSize BIGINT>,
    filesRemoved STRUCT<min BIGINT, max BIGINT, avg DOUBLE, totalFiles BIGINT, totalSize BIGINT>,
    partitionsOptimized BIGINT,
    zOrderStats STRUCT<strategyName STRING, inputCubeFiles STRUCT<num BIGINT, size BIGINT>,
        inputOtherFiles STRUCT<num BIGINT, size BIGINT>, inputNumCubes BIGINT,
        mergedFiles STRUCT<num BIGINT, size BIGINT>, numOutputCubes BIGINT, mergedNumCubes BIGINT>,
    clusteringStats STRUCT<inputZCubeFiles STRUCT<numFiles BIGINT, size BIGINT>,
        inputOtherFiles STRUCT<numFiles BIGINT, size BIGINT>, inputNumZCubes BIGINT,
        mergedFiles STRUCT<numFiles BIGINT, size BIGINT>, numOutputZCubes BIGINT>,
    numBins BIGINT, numBatches BIGINT, totalConsideredFiles BIGINT, totalFilesSkipped BIGINT,
    preserveInsertionOrder BOOLEAN, numFilesSkippedToReduceWriteAmplification BIGINT,
    numBytesSkippedToReduceWriteAmplification BIGINT, startTimeMs BIGINT, endTimeMs BIGINT,
    totalClusterParallelism BIGINT, totalScheduledTasks BIGINT,
    autoCompactParallelismStats STRUCT<maxClusterActiveParallelism BIGINT, minClusterActiveParallelism BIGINT,
        maxSessionActiveParallelism BIGINT, minSessionActiveParallelism BIGINT>,
    deletionVectorStats STRUCT<numDeletionVectorsRemoved BIGINT, numDeletionVectorRowsRemoved BIGINT>,
    numTableColumns BIGINT, numTableColumnsWithStats BIGINT>";

#[derive(Default)]
pub(super) struct Totals {
    /// The size of each file.
    added: Vec<u64>,
    removed: Vec<u64>,
    partitions: HashSet<Vec<Option<String>>>,
    bins: usize,
    batches: usize,
    vectors: u64,
    deleted_rows: i64,
}

impl Totals {
    /// The totals of one committed batch of bins.
    pub fn of(table: &TableDescriptor, bins: &[Arc<[Add]>], actions: &[Action]) -> Self {
        let old = || bins.iter().flat_map(|bin| bin.iter());
        let added = actions.iter().filter_map(|action| match action {
            Action::Add(file) => Some(file.size.unsigned_abs()),
            _ => None,
        });
        Self {
            added: added.sorted().collect(),
            removed: old().map(|file| file.size.unsigned_abs()).collect(),
            partitions: bins
                .iter()
                .map(|bin| table.partition_texts(&bin[0]))
                .collect(),
            bins: bins.len(),
            batches: 1,
            vectors: old().filter(|file| file.deletion_vector.is_some()).count() as u64,
            deleted_rows: old().map(Add::deleted_rows).sum(),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
        self.partitions.extend(other.partitions);
        self.bins += other.bins;
        self.batches += other.batches;
        self.vectors += other.vectors;
        self.deleted_rows += other.deleted_rows;
    }

    /// The commit's `operationMetrics`. Valid only for a single batch, as the quartiles need
    /// `added` to be sorted.
    pub fn for_history(&self) -> [(Metric, u64); 10] {
        let quartile = |index: usize| {
            self.added
                .get((self.added.len() * index / 4).min(self.added.len().saturating_sub(1)))
                .copied()
                .unwrap_or(0)
        };
        [
            (Metric::NumAddedFiles, self.added.len() as u64),
            (Metric::NumRemovedFiles, self.removed.len() as u64),
            (Metric::NumAddedBytes, self.added.iter().sum()),
            (Metric::NumRemovedBytes, self.removed.iter().sum()),
            (Metric::NumDeletionVectorsRemoved, self.vectors),
            (Metric::MinFileSize, quartile(0)),
            (Metric::P25FileSize, quartile(1)),
            (Metric::P50FileSize, quartile(2)),
            (Metric::P75FileSize, quartile(3)),
            (Metric::MaxFileSize, quartile(4)),
        ]
    }

    /// The part of [`RESULT`]'s metrics that all methods share.
    pub fn for_result(&self, table: &TableDescriptor, considered: &[Add]) -> Value {
        let sizes = |sizes: &[u64]| {
            let total: u64 = sizes.iter().sum();
            json!({
                "min": sizes.iter().min(),
                "max": sizes.iter().max(),
                "avg": total as f64 / sizes.len().max(1) as f64,
                "totalFiles": sizes.len(),
                "totalSize": total,
            })
        };
        let measured = table
            .stats_columns()
            .iter()
            .map(|column| &column.physical_path[0]);
        json!({
            "numFilesAdded": self.added.len(),
            "numFilesRemoved": self.removed.len(),
            "filesAdded": sizes(&self.added),
            "filesRemoved": sizes(&self.removed),
            "partitionsOptimized": self.partitions.len(),
            "numBins": self.bins,
            "numBatches": self.batches,
            "totalConsideredFiles": considered.len(),
            "totalFilesSkipped": considered.len() - self.removed.len(),
            "numFilesSkippedToReduceWriteAmplification": 0,
            "numBytesSkippedToReduceWriteAmplification": 0,
            "totalScheduledTasks": self.bins,
            "deletionVectorStats": {
                "numDeletionVectorsRemoved": self.vectors,
                "numDeletionVectorRowsRemoved": self.deleted_rows,
            },
            "numTableColumns": table.schema().fields.len(),
            "numTableColumnsWithStats": measured.unique().count(),
        })
    }

    pub fn for_zorder(&self, considered: &[Add]) -> Value {
        let [in_cubes, others, merged] = self.files(considered, "num");
        json!({
            "strategyName": "all",
            "inputCubeFiles": in_cubes,
            "inputOtherFiles": others,
            "inputNumCubes": cubes(considered),
            "mergedFiles": merged,
            "numOutputCubes": self.bins,
        })
    }

    pub fn for_clustering(&self, considered: &[Add]) -> Value {
        let [in_cubes, others, merged] = self.files(considered, "numFiles");
        json!({
            "inputZCubeFiles": in_cubes,
            "inputOtherFiles": others,
            "inputNumZCubes": cubes(considered),
            "mergedFiles": merged,
            "numOutputZCubes": self.bins,
        })
    }

    /// File count and total size for each of: input files in cubes, other input files, and
    /// rewritten files. `count` is the JSON key for the file count.
    fn files(&self, considered: &[Add], count: &str) -> [Value; 3] {
        let sizes = |in_cube: bool| {
            let files = considered
                .iter()
                .filter(|file| file.tag(CUBE_TAG).is_some() == in_cube);
            files.map(|file| file.size.unsigned_abs()).collect_vec()
        };
        [&sizes(true), &sizes(false), &self.removed]
            .map(|sizes| json!({count: sizes.len(), "size": sizes.iter().sum::<u64>()}))
    }
}

fn cubes(files: &[Add]) -> usize {
    files
        .iter()
        .filter_map(|file| file.tag(CUBE_TAG))
        .unique()
        .count()
}
