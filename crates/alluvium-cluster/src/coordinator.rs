//! The coordinator's list of workers, and which of them are reachable.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvium_engine::plan::Workers;
use alluvium_error::{Classified, class};
use alluvium_exec::SessionStores;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use url::Url;

use crate::Cluster;
use crate::errors::invalid_cluster;
use crate::link::Links;
use crate::placement::Placement;

/// How long a worker that did not answer is skipped, so that it does not delay every statement.
const REST: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Coordinator {
    pub workers: Vec<Url>,
    pub links: Links,
    pub min_bytes: u64,
    /// The context for the trial decoding in `portable::check`.
    pub context: TaskContext,
    /// When each unreachable worker last failed to answer.
    lost: Mutex<HashMap<Url, Instant>>,
}

/// Makes a session run the large parts of its plans on the workers of `cluster`.
pub fn install(
    cluster: &Cluster,
    mut state: SessionStateBuilder,
    stores: Arc<SessionStores>,
) -> Result<SessionStateBuilder> {
    let links = Links::new(cluster)?;
    let workers = cluster
        .workers
        .iter()
        .map(|address| links.url_of(address.trim()));
    let workers: Vec<Url> = workers.process_results(|urls| urls.unique().collect())?;
    if workers.is_empty() {
        return Err(invalid_cluster("no worker is given").into());
    }
    let (count, min_bytes) = (workers.len(), cluster.min_bytes);
    let context = TaskContext::default();
    let config = context.session_config().clone().with_extension(stores);
    let placement = Arc::new(Placement(Arc::new(Coordinator {
        workers,
        links,
        min_bytes,
        context: context.with_session_config(config),
        lost: Mutex::default(),
    })));

    let config = state.config().get_or_insert_default();
    config.set_extension(Arc::new(Workers {
        count,
        placement: Arc::clone(&placement) as _,
    }));
    let options = config.options_mut();
    // A single-partition plan has no exchange at which it could be cut into stages.
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    let least = &mut options.optimizer.repartition_file_min_size;
    *least = (*least).min(usize::try_from(min_bytes).unwrap_or(usize::MAX));
    Ok(state.with_physical_optimizer_rule(placement))
}

impl Coordinator {
    /// The number of tasks for reading `bytes` of files: one per `min_bytes`, from 1 up to
    /// `workers`.
    pub fn tasks(&self, bytes: u64, workers: usize) -> usize {
        let worthwhile = bytes.checked_div(self.min_bytes).unwrap_or(u64::MAX);
        worthwhile.clamp(1, workers as u64) as usize
    }

    /// Probes the workers. Returns those that answer, and an error for each that does not. Recently
    /// lost workers are probed only if no other answers.
    ///
    /// Fails if none answers, or if one refuses the request, for example over a wrong token.
    pub async fn roll_call(&self) -> Result<(Vec<Url>, Vec<DataFusionError>)> {
        let (resting, due): (Vec<_>, Vec<_>) = {
            let mut lost = self.lost.lock();
            lost.retain(|_, since| since.elapsed() < REST);
            self.workers.iter().partition(|url| lost.contains_key(url))
        };
        let (mut present, mut absences) = (Vec::new(), Vec::new());
        for urls in [due, resting] {
            let answers = join_all(urls.iter().map(|url| self.links.probe(url))).await;
            for (url, answer) in urls.into_iter().zip(answers) {
                match answer {
                    Ok(()) => {
                        self.lost.lock().remove(url);
                        present.push(url.clone());
                    }
                    Err(error) if error.is(class::WORKER_LOST) => {
                        self.lost.lock().insert(url.clone(), Instant::now());
                        absences.push(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            if !present.is_empty() {
                return Ok((present, absences));
            }
        }
        Err(absences.swap_remove(0))
    }
}
