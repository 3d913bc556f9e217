//! What can go wrong between processes, and how an error keeps its class on the way.

use std::error::Error as StdError;

use alluvium_exec::wire::intern;
use datafusion::error::DataFusionError;
use tonic::{Code, Status};

use crate::error::error_class;

const WORKER_LOST: &str = "WORKER_LOST";
/// datafusion-distributed has no type for this error.
const NO_PLAN: &str = "Worker::execute_task timed-out while waiting for the plan";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClusterError {
    #[error("[{class}] {0}", class = self.class())]
    Invalid(String),
    #[error("[{class}] the worker {worker} does not answer: {reason}", class = self.class())]
    Lost { worker: String, reason: String },
    #[error("[{class}] the worker {worker} refuses: {reason}", class = self.class())]
    Refused { worker: String, reason: String },
    #[error("[{class}] a worker wrote {0}, which is not found here; all must share the table's storage", class = self.class())]
    NotShared(String),
    /// One of ours that a worker raised.
    #[error("{message}")]
    Relayed {
        class: &'static str,
        message: String,
    },
}

impl ClusterError {
    pub fn class(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "INVALID_CLUSTER",
            Self::Lost { .. } => WORKER_LOST,
            Self::Refused { .. } => "WORKER_REFUSED",
            Self::NotShared(_) => "STORAGE_NOT_SHARED",
            Self::Relayed { class, .. } => class,
        }
    }
}

impl From<ClusterError> for DataFusionError {
    fn from(error: ClusterError) -> Self {
        alluvium_exec::external(error)
    }
}

pub(super) fn is_lost_worker(error: &DataFusionError) -> bool {
    error_class(error) == Some(WORKER_LOST)
}

/// Makes sense of an error that came over the connection to `worker`.
pub(super) fn received(error: DataFusionError, worker: &str) -> DataFusionError {
    if let Some(status) = causes(&error).find_map(|cause| cause.downcast_ref::<Status>()) {
        let worker = worker.to_owned();
        let reason = match status.source() {
            Some(source) => causes(source).last().unwrap_or(source).to_string(),
            None => status.message().to_owned(),
        };
        return match status.code() {
            Code::Unauthenticated | Code::FailedPrecondition | Code::Unimplemented => {
                ClusterError::Refused { worker, reason }.into()
            }
            _ => ClusterError::Lost { worker, reason }.into(),
        };
    }
    if error.to_string().contains(NO_PLAN) {
        let reason = "it has no plan for its task, as it restarted or waited too long".to_owned();
        let worker = worker.to_owned();
        return ClusterError::Lost { worker, reason }.into();
    }
    let relayed = causes(&error).find_map(|cause| relayed(cause.to_string()));
    relayed.map_or(error, Into::into)
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |cause| (*cause).source())
}

/// Our errors cross the network as their text, which begins with their class.
fn relayed(message: String) -> Option<ClusterError> {
    let (class, _) = message.strip_prefix('[')?.split_once("] ")?;
    let is_class = class.len() <= 128
        && class.starts_with(|first: char| first.is_ascii_uppercase())
        && (class.bytes()).all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.'));
    let class = is_class.then(|| intern(class))?;
    Some(ClusterError::Relayed { class, message })
}
