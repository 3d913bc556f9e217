//! One execution of a row-level change: its shared state, and the order of its phases.

use std::sync::Arc;

use alluvium_log::Action;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::future::OptionFuture;
use parking_lot::Mutex;

use super::file::ChangedFile;
use super::marks::Marks;
use super::outputs::{Outputs, Remains};
use super::rows::Span;
use super::updates::Updates;
use super::{ChangeSpec, rewrite, route, rows, vectors};
use crate::scan::RowReader;
use crate::write::WriteOutcome;
use crate::write::destination::{Destination, counter};
use crate::write::layout::Extra;
use crate::write::task::run_all;
use crate::write::writer::write_leftovers;

pub(super) struct Run {
    pub spec: ChangeSpec,
    pub data: Arc<Destination>,
    /// Present if the table has a change feed and the statement may need files for it.
    pub change_data: Option<Arc<Destination>>,
    pub marks: Marks,
    pub reader: RowReader,
    pub columns_copied: Count,
    files_changed: Count,
    /// Whether another task may write change data. A commit's feed is then read from such files
    /// alone, so this task must write them too.
    others_may_need_feed: bool,
}

impl Run {
    pub fn new(
        spec: &ChangeSpec,
        is_share: bool,
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Arc<Self>> {
        let write = &spec.write;
        let has_feed = write.table.config().change_data_feed && !spec.files.is_empty();
        let change_data =
            has_feed.then(|| Destination::new(write, Extra::ChangeType, context, metrics));
        Ok(Arc::new(Self {
            spec: spec.clone(),
            data: Destination::new(write, Extra::RowTracking, context, metrics)?,
            change_data: change_data.transpose()?,
            marks: Marks::new(spec.files.len(), spec.allow_repeated_deletes, context),
            reader: RowReader::new(
                Arc::clone(&write.table),
                write.root.clone(),
                write.time_zone,
            ),
            columns_copied: counter(metrics, "column_chunks_copied"),
            files_changed: counter(metrics, "files_changed"),
            others_may_need_feed: is_share && !(spec.deletion_vectors && spec.assigned.is_empty()),
        }))
    }

    pub async fn execute(
        self: Arc<Self>,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<WriteOutcome> {
        let mut result = self.apply(inputs).await;
        for destination in [&self.data].into_iter().chain(&self.change_data) {
            match &mut result {
                Ok(outcome) => outcome.actions.extend(destination.keep()),
                Err(_) => destination.discard().await,
            }
        }
        result
    }

    /// Writes all files, and returns the actions on old ones.
    async fn apply(
        self: &Arc<Self>,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<WriteOutcome> {
        let count = inputs.len();
        let tasks = inputs
            .into_iter()
            .map(|input| route::route(Arc::clone(self), input, count));
        let (mut outcome, mut buffers, mut remains) =
            (WriteOutcome::default(), Vec::new(), Vec::new());
        for routed in run_all(tasks.collect(), count).await? {
            outcome.counts += routed.counts;
            buffers.push(routed.updates);
            remains.push(routed.remains);
        }

        let files = self.remove_changed_files(&mut outcome);
        let needs_feed = self.change_data.is_some()
            && (self.others_may_need_feed || files.iter().any(|f| self.hides_changes(f)));
        for (copied, more) in self
            .run_jobs(&files, needs_feed, buffers.into_iter().collect())
            .await?
        {
            outcome.counts.copied += copied;
            remains.push(more);
        }

        // Neither is cut short when the other fails, so that no file appears after the cleanup.
        let vectors = self
            .spec
            .deletion_vectors
            .then(|| vectors::write(self, &files));
        let (vectors, written) = futures::join!(
            OptionFuture::from(vectors),
            self.write_remains(remains, needs_feed)
        );
        written?;
        if let Some(vectors) = vectors.transpose()? {
            outcome.actions.extend(vectors.actions);
            outcome.counts += vectors.counts;
        }
        Ok(outcome)
    }

    /// Every changed file leaves the table in its present form, whatever takes its place.
    fn remove_changed_files(&self, outcome: &mut WriteOutcome) -> Vec<Arc<ChangedFile>> {
        let now = chrono::Utc::now().timestamp_millis();
        let files = self.marks.take_changed().map(|(id, marks)| {
            let add = self.spec.files[id as usize].clone();
            self.files_changed.add(1);
            outcome.counts.deletion_vectors_removed += u64::from(add.deletion_vector.is_some());
            outcome
                .actions
                .push(Action::Remove(add.to_remove(now, true)));
            Arc::new(ChangedFile { id, add, marks })
        });
        files.collect()
    }

    /// Whether a reader of the change feed could not tell this file's changes from the actions.
    fn hides_changes(&self, file: &ChangedFile) -> bool {
        !file.marks.updated.is_empty() || self.rewrites(file)
    }

    fn rewrites(&self, file: &ChangedFile) -> bool {
        let moved = if self.spec.moves_updates() {
            file.marks.updated.len()
        } else {
            0
        };
        let leaving = (file.marks.deleted.len() + moved) as i64;
        let is_emptied = file.add.num_records() == leaving.checked_add(file.add.deleted_rows());
        !self.spec.deletion_vectors && !is_emptied
    }

    /// Runs the second phase on all cores. Each worker returns the rows that it copied.
    async fn run_jobs(
        self: &Arc<Self>,
        files: &[Arc<ChangedFile>],
        needs_feed: bool,
        updates: Updates,
    ) -> Result<Vec<(u64, Remains)>> {
        let mut jobs = Vec::new();
        for file in files {
            let spans = rows::spans(self, file, needs_feed)
                .into_iter()
                .map(Job::Complete);
            let rewrite = self.rewrites(file).then_some(Job::Rewrite);
            jobs.extend(
                rewrite
                    .into_iter()
                    .chain(spans)
                    .map(|job| (Arc::clone(file), job)),
            );
        }
        let cores = self.data.context.session_config().target_partitions();
        let workers = jobs.len().min(match is_small_change(files) {
            true => self.data.tasks_for_small_files(cores),
            false => cores,
        });
        let queue = Arc::new(Queue {
            jobs: Mutex::new(jobs.into_iter()),
            updates,
            workers,
        });
        let tasks = (0..workers).map(|_| work(Arc::clone(self), Arc::clone(&queue)));
        run_all(tasks.collect(), workers).await
    }

    async fn write_remains(&self, remains: Vec<Remains>, needs_feed: bool) -> Result<()> {
        let (data, changes): (_, Vec<_>) =
            remains.into_iter().map(|r| (r.data, r.change_data)).unzip();
        let change_data = async {
            match &self.change_data {
                Some(feed) if needs_feed => {
                    write_leftovers(feed, changes.into_iter().flatten().collect()).await?
                }
                // Inserted rows were sent there before it was known that nothing else would be.
                Some(feed) => feed.discard().await,
                None => {}
            }
            Ok(())
        };
        let (data, change_data) = futures::join!(write_leftovers(&self.data, data), change_data);
        data.and(change_data)
    }
}

/// Whether many workers would hold little memory, and write no more files than a few would.
fn is_small_change(files: &[Arc<ChangedFile>]) -> bool {
    const FILE_BYTES: i64 = 8 << 20;
    const ROWS: u64 = 100_000;
    let rows = (files.iter()).map(|file| file.marks.updated.len() + file.marks.deleted.len());
    rows.sum::<u64>() <= ROWS && files.iter().all(|file| file.add.size <= FILE_BYTES)
}

enum Job {
    Rewrite,
    Complete(Span),
}

struct Queue {
    jobs: Mutex<std::vec::IntoIter<(Arc<ChangedFile>, Job)>>,
    updates: Updates,
    workers: usize,
}

async fn work(run: Arc<Run>, queue: Arc<Queue>) -> Result<(u64, Remains)> {
    let mut outputs = Outputs::new(&run, queue.workers)?;
    let mut copied = 0;
    let next_job = || queue.jobs.lock().next();
    while let Some((file, job)) = next_job() {
        match job {
            Job::Rewrite => copied += rewrite::rewrite(&run, &file, &queue.updates).await?,
            Job::Complete(span) => {
                rows::complete(&run, &file, span, &queue.updates, &mut outputs).await?
            }
        }
    }
    Ok((copied, outputs.finish().await?))
}
