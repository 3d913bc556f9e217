//! Errors as gRPC statuses.

use std::fmt::Display;

use alluvium_error::{Classified, Kind, causes, err};
use alluvium_sql::printable;
use datafusion::error::DataFusionError;
use tonic::{Code, Status};

pub type Result<T, E = Status> = std::result::Result<T, E>;

/// A message travels percent-encoded in a header, and Java's client takes 8 KB of those.
const MAX_MESSAGE_BYTES: usize = 2_000;

pub fn status(error: impl Into<DataFusionError>) -> Status {
    let error = error.into();
    if let Some(status) = causes(&error).find_map(|cause| cause.downcast_ref::<Status>()) {
        return status.clone();
    }
    let code = match (error.find_root(), error.class()) {
        (DataFusionError::ResourcesExhausted(_), _) => Code::ResourceExhausted,
        (_, Some(class)) => code_of(class.kind()),
        (_, None) => Code::Unknown,
    };
    // Clients print it.
    let mut message = printable(&error.shown()).into_owned();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push_str("...");
    }
    Status::new(code, message)
}

/// Never `Unavailable`, after which a client may send the statement again on its own.
fn code_of(kind: Kind) -> Code {
    match kind {
        Kind::Statement | Kind::Data | Kind::Usage => Code::InvalidArgument,
        Kind::NotFound => Code::NotFound,
        Kind::AlreadyExists => Code::AlreadyExists,
        Kind::Unsupported => Code::Unimplemented,
        Kind::Denied => Code::PermissionDenied,
        Kind::Unauthenticated => Code::Unauthenticated,
        Kind::Conflict => Code::Aborted,
        Kind::Limit => Code::ResourceExhausted,
        Kind::Cancelled => Code::Cancelled,
        Kind::TimedOut => Code::DeadlineExceeded,
        Kind::Damaged => Code::DataLoss,
        _ => Code::Internal,
    }
}

/// For a stream that DataFusion carries; [`status`] gives it back.
pub fn carried(status: Status) -> DataFusionError {
    DataFusionError::External(Box::new(status))
}

pub fn unsupported(what: &str) -> Status {
    status(err!(UNSUPPORTED_FEATURE, "{what} is not supported"))
}

pub fn malformed(cause: impl Display) -> Status {
    status(err!(MALFORMED_REQUEST, "{cause}"))
}
