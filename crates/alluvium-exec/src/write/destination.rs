//! The new files of one statement: their names, their actions, and their removal on failure.

use std::sync::Arc;

use alluvium_log::{
    Action, Add, Cdc, Compression, PartitionValues, TableLocation, encode_path, partition_directory,
};
use alluvium_parquet::{FileFormat, FileWriter, SourceFile};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, SpillMetrics,
};
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use uuid::Uuid;

use super::layout::{Extra, Layout};
use super::{KEYS_TAG, LIQUID, TARGET_TAG, WriteSpec};
use crate::table_location;

const CHANGE_DATA_FOLDER: &str = "_change_data/";
const CONCURRENT_DELETES: usize = 16;
const MOST_WAITING_TASKS: usize = 32;
/// Under a memory limit, each such task must have this much of it.
const BYTES_PER_WAITING_TASK: usize = 64 << 20;

/// Shared by all tasks that write data files, or all that write change data files.
///
/// Dropping it before [`Self::keep`] removes its files in the background.
pub(crate) struct Destination {
    pub spec: WriteSpec,
    pub layout: Layout,
    pub location: TableLocation,
    pub context: Arc<TaskContext>,
    pub spill_metrics: SpillMetrics,
    change_data: bool,
    created: Mutex<Vec<Path>>,
    actions: Mutex<Vec<Action>>,
    files_written: Count,
    rows_written: Count,
    bytes_written: Count,
}

/// A file that is being written.
pub(crate) struct OpenFile {
    pub writer: FileWriter,
    log_path: String,
    partition_values: PartitionValues,
}

impl Destination {
    pub fn new(
        spec: &WriteSpec,
        extra: Extra,
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Arc<Self>> {
        let change_data = extra == Extra::ChangeType;
        let prefix = if change_data { "change_" } else { "" };
        Ok(Arc::new(Self {
            spec: spec.clone(),
            layout: Layout::new(&spec.table, extra)?,
            location: table_location(context, &spec.root)?,
            context: Arc::clone(context),
            spill_metrics: SpillMetrics::new(metrics, 0),
            change_data,
            created: Mutex::default(),
            actions: Mutex::default(),
            files_written: counter(metrics, format!("{prefix}files_written")),
            rows_written: counter(metrics, format!("{prefix}rows_written")),
            bytes_written: counter(metrics, format!("{prefix}bytes_written")),
        }))
    }

    /// How many jobs on small files to run at once, where `for_cores` would keep the cores busy.
    /// In a remote store such a job mostly waits.
    pub fn tasks_for_small_files(&self, for_cores: usize) -> usize {
        let waiting = match self.context.memory_pool().memory_limit() {
            _ if self.location.is_local() => 0,
            MemoryLimit::Finite(limit) => MOST_WAITING_TASKS.min(limit / BYTES_PER_WAITING_TASK),
            MemoryLimit::Infinite | MemoryLimit::Unknown => MOST_WAITING_TASKS,
        };
        for_cores.max(waiting)
    }

    pub fn is_change_data(&self) -> bool {
        self.change_data
    }

    /// The physical names of the partition columns, in partitioning order.
    fn partition_names(&self) -> Vec<&str> {
        let table = &self.spec.table;
        let columns = table.partition_columns().iter();
        columns
            .map(|&c| table.schema().fields[c].physical_name(table.column_mapping()))
            .collect()
    }

    /// Starts a file in the partition with these values.
    pub fn create(&self, values: &[Option<String>], format: &Arc<FileFormat>) -> Result<OpenFile> {
        let names = self.partition_names();
        let (folder, stem) = match self.change_data {
            true => (CHANGE_DATA_FOLDER, "cdc"),
            false => ("", "part"),
        };
        let partition = partition_directory(&names, values);
        let slash = if partition.is_empty() { "" } else { "/" };
        let codec = codec_suffix(self.spec.table.config().compression);
        let mut created = self.created.lock();
        let name = format!(
            "{stem}-{:05}-{}.c000{codec}.parquet",
            created.len(),
            Uuid::new_v4()
        );
        let log_path = encode_path(&format!("{folder}{partition}{slash}{name}"));
        let file = self.location.resolve(&log_path)?;
        created.push(file.path.clone());
        let writer = FileWriter::new(Arc::clone(format), file.store, file.path);
        Ok(OpenFile {
            writer: writer?,
            log_path,
            partition_values: names
                .into_iter()
                .map(str::to_owned)
                .zip(values.to_vec())
                .collect(),
        })
    }

    /// Completes a file, records its action, and returns its number of rows.
    pub async fn close(&self, file: OpenFile) -> Result<u64> {
        self.close_as(
            file,
            Add {
                data_change: true,
                ..Add::default()
            },
        )
        .await
    }

    /// Completes a compacted or clustered file with one more `tag`, and returns its path in the log.
    pub async fn close_rearranged(&self, file: OpenFile, tag: (&str, String)) -> Result<String> {
        let (path, clustering) = (file.log_path.clone(), self.spec.clustering.as_ref());
        let tags = [
            (TARGET_TAG, Some(self.spec.target_file_size.to_string())),
            (tag.0, Some(tag.1)),
            (KEYS_TAG, clustering.map(|clustering| clustering.tag())),
        ];
        let tags = tags.into_iter().filter(|(_, value)| value.is_some());
        let marks = Add {
            data_change: self.spec.adds_rows,
            tags: Some(tags.map(|(name, value)| (name.to_owned(), value)).collect()),
            clustering_provider: clustering
                .filter(|clustering| clustering.liquid)
                .map(|_| LIQUID.to_owned()),
            ..Add::default()
        };
        self.close_as(file, marks).await?;
        Ok(path)
    }

    /// The footer of one of the table's files.
    pub async fn open(&self, file: &Add) -> Result<SourceFile> {
        let found = self.location.resolve(&file.path)?;
        let source = SourceFile::open(found.store, found.path, file.size as u64).await;
        Ok(source?)
    }

    async fn close_as(&self, file: OpenFile, marks: Add) -> Result<u64> {
        let written = file.writer.finish().await?;
        self.files_written.add(1);
        self.rows_written.add(written.rows as usize);
        self.bytes_written.add(written.size as usize);
        let action = match self.change_data {
            true => Action::Cdc(Cdc {
                path: file.log_path,
                partition_values: file.partition_values,
                size: written.size as i64,
                ..Cdc::default()
            }),
            false => Action::Add(Add {
                path: file.log_path,
                partition_values: file.partition_values,
                size: written.size as i64,
                modification_time: chrono::Utc::now().timestamp_millis(),
                stats: Some(written.statistics),
                ..marks
            }),
        };
        self.actions.lock().push(action);
        Ok(written.rows)
    }

    /// Has another file of the statement removed with the others, if it comes to that.
    pub fn track(&self, path: Path) {
        self.created.lock().push(path);
    }

    /// Gives up the files, which only a commit or a vacuum settles from here on.
    pub fn keep(&self) -> Vec<Action> {
        self.created.lock().clear();
        std::mem::take(&mut self.actions.lock())
    }

    /// Removes the files. What cannot be removed is left to a vacuum.
    pub fn discard(&self) -> impl Future<Output = ()> + use<> {
        self.actions.lock().clear();
        let created = std::mem::take(&mut *self.created.lock());
        let store = Arc::clone(self.location.store());
        stream::iter(created).for_each_concurrent(CONCURRENT_DELETES, move |path| {
            let store = Arc::clone(&store);
            async move {
                match store.delete(&path).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => tracing::warn!(%path, %error, "could not remove an unused file"),
                }
            }
        })
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if !self.created.get_mut().is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.discard());
        }
    }
}

/// A counter that `EXPLAIN ANALYZE` shows at every level of detail.
pub(crate) fn counter(metrics: &ExecutionPlanMetricsSet, name: impl Into<String>) -> Count {
    MetricBuilder::new(metrics)
        .with_type(MetricType::Summary)
        .counter(name.into(), 0)
}

fn codec_suffix(compression: Compression) -> &'static str {
    match compression {
        Compression::Uncompressed => "",
        Compression::Snappy => ".snappy",
        Compression::Gzip => ".gz",
        Compression::Lz4 => ".lz4hadoop",
        Compression::Lz4Raw => ".lz4raw",
        Compression::Zstd => ".zstd",
    }
}
