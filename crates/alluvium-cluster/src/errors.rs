//! Errors between coordinator and workers, and recovering the class of an error that a worker sent.

use std::error::Error as StdError;
use std::fmt::Display;

use alluvium_error::{Error, causes, err};
use datafusion::error::DataFusionError;
use tonic::{Code, Status};

/// Matched by its text, as datafusion-distributed has no type for this error.
const NO_PLAN: &str = "Worker::execute_task timed-out while waiting for the plan";

pub(crate) fn invalid_cluster(reason: impl Display) -> Error {
    err!(INVALID_CLUSTER, "{reason}")
}

pub(crate) fn lost_worker(worker: &str, reason: impl Display) -> Error {
    err!(WORKER_LOST, "the worker {worker} does not answer: {reason}")
}

/// The error for a message that cannot be encoded or decoded. It is an internal error, since both
/// ends run the same version of Alluvium.
pub(crate) fn garbled(cause: impl Display) -> DataFusionError {
    err!(
        INTERNAL_ERROR,
        "a message between coordinator and worker is not valid: {cause}"
    )
    .into()
}

/// Classifies an error from the connection to `worker`: a refusal, a lost worker, or an Alluvium
/// error that the worker raised, which gets its class back.
pub(crate) fn received(error: DataFusionError, worker: &str) -> DataFusionError {
    if let Some(status) = causes(&error).find_map(|cause| cause.downcast_ref::<Status>()) {
        let reason = match status.source() {
            Some(source) => causes(source).last().unwrap_or(source).to_string(),
            None => status.message().to_owned(),
        };
        return match status.code() {
            Code::Unauthenticated | Code::FailedPrecondition | Code::Unimplemented => {
                err!(WORKER_REFUSED, "the worker {worker} refuses: {reason}").into()
            }
            _ => lost_worker(worker, reason).into(),
        };
    }
    if error.to_string().contains(NO_PLAN) {
        let reason = "it has no plan for its task, as it restarted or waited too long";
        return lost_worker(worker, reason).into();
    }
    let relayed = causes(&error).find_map(|cause| Error::from_wire(&cause.to_string()));
    relayed.map_or(error, Into::into)
}
