//! Serving as a worker of a cluster.

use std::time::Duration;

use alluvium_cluster::Token;
use alluvium_cluster::worker::{MAX_WINDOW, VERSION, VERSION_HEADER, Worker};
use alluvium_error::Error;
use tonic::metadata::MetadataMap;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::socket::{Socket, serving_failed};

/// Serves until the process ends, and drops the tasks of a peer that is silent for `timeout`.
///
/// There is no gentle way out: a task that is stopped ends its rows as if they were complete,
/// whereas a broken connection makes the coordinator try again.
pub async fn serve(socket: Socket, worker: Worker, timeout: Duration) -> Result<(), Error> {
    let token = socket.token;
    let service =
        InterceptedService::new(worker.into_worker_server(), move |request: Request<()>| {
            admit(request.metadata(), token.as_ref()).map(|()| request)
        });
    (socket.transport)
        .max_concurrent_streams(u32::MAX)
        .initial_connection_window_size(MAX_WINDOW)
        .http2_keepalive_interval(Some(timeout))
        .http2_keepalive_timeout(Some(timeout))
        .add_service(service)
        .serve_with_incoming(socket.connections)
        .await
        .map_err(serving_failed)
}

fn admit(headers: &MetadataMap, token: Option<&Token>) -> Result<(), Status> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let given = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    if !token.is_none_or(|token| token.matches(given.unwrap_or_default())) {
        return Err(Status::unauthenticated("the token is missing or wrong"));
    }
    match header(VERSION_HEADER) {
        Some(VERSION) => Ok(()),
        other => Err(Status::failed_precondition(format!(
            "it is Alluvium {VERSION}, and the coordinator is {}",
            other.unwrap_or("something else")
        ))),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn verdict(given: Option<&str>, version: Option<&str>, token: Option<&str>) -> Option<Code> {
        let mut headers = MetadataMap::new();
        for (name, value) in [("authorization", given), (VERSION_HEADER, version)] {
            value.map(|value| headers.insert(name, value.parse().unwrap()));
        }
        let token = token.map(|text| Token::new(text).unwrap());
        admit(&headers, token.as_ref())
            .err()
            .map(|refusal| refusal.code())
    }

    #[test]
    fn only_the_same_version_is_admitted() {
        assert_eq!(verdict(None, Some(VERSION), None), None);
        for version in [None, Some("0.0.1")] {
            assert_eq!(verdict(None, version, None), Some(Code::FailedPrecondition));
        }
    }

    #[test]
    fn a_stranger_is_not_told_the_version() {
        assert_eq!(
            verdict(Some("Bearer key"), Some(VERSION), Some("key")),
            None
        );
        for given in [None, Some("key"), Some("Bearer "), Some("Bearer keys")] {
            assert_eq!(
                verdict(given, None, Some("key")),
                Some(Code::Unauthenticated)
            );
        }
    }
}
