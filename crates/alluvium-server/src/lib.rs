//! An Arrow Flight SQL server for a session that Alluvium is installed on, and a cluster's [`worker`].
//!
//! This crate is internal to Alluvium and has no stable API.
//!
//! A statement that changes something runs in the call that submits it, and its ticket only
//! fetches the stored result. So it runs once, whether a client fetches never or twice. A query
//! runs when its ticket is fetched, as fast as the client reads.

mod actions;
mod clients;
mod connection;
mod download;
mod gate;
mod ingest;
mod metadata;
mod prepared;
mod results;
mod service;
mod socket;
mod status;
mod transaction;
mod upload;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use alluvium_error::Error;
use arrow_flight::flight_service_server::FlightServiceServer;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tower::util::MapResponseLayer;

use crate::connection::Connection;
pub use crate::results::AFFECTED_ROWS;
use crate::service::Service;
use crate::socket::serving_failed;
pub use crate::socket::{Socket, Tls};

/// How long running statements may go on after the server was told to stop.
const GRACE: Duration = Duration::from_secs(10);
/// How long clients then have to hear that their statements were cancelled.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Finds the clients that vanished, so that their statements stop.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION: u32 = 256;
/// A batch of uploaded rows is one message.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub statement_bytes: usize,
    pub statement_time: Option<Duration>,
    pub running_statements: usize,
    /// Only reported to clients: it is the session that refuses writes.
    pub read_only: bool,
}

pub struct Server {
    socket: Socket,
    service: Service,
}

impl Server {
    /// Each client gets a session of its own, which starts as `template`.
    pub fn new(socket: Socket, template: SessionContext, limits: Limits) -> Self {
        let service = Service::new(template, socket.token.clone(), limits);
        Self { socket, service }
    }

    /// Serves until `stop` ends, then lets the running statements finish or cancels them.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (gate, stopping) = (self.service.gate.clone(), CancellationToken::new());
        let connections = self.socket.connections;
        let mut transport = (self.socket.transport)
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .layer(MapResponseLayer::new(download::attach));
        let service = Arc::new(self.service);
        let calls = FlightServiceServer::from_arc(Arc::clone(&service));
        // By the headers, before a stranger's message is taken into memory.
        let service = InterceptedService::new(
            calls.max_decoding_message_size(MAX_MESSAGE_BYTES),
            move |request: Request<()>| {
                service.clients.authenticate(request.metadata())?;
                Ok(request)
            },
        );
        let mut serving =
            std::pin::pin!(transport.add_service(service).serve_with_incoming_shutdown(
                connections.map_ok(Connection::new),
                stopping.cancelled(),
            ));
        tokio::select! {
            outcome = &mut serving => return outcome.map_err(serving_failed),
            () = stop => stopping.cancel(),
        }
        tokio::select! {
            outcome = &mut serving => return outcome.map_err(serving_failed),
            _ = timeout(GRACE, gate.drain()) => gate.cancel_all(),
        }
        timeout(LAST_WORDS, serving)
            .await
            .unwrap_or(Ok(()))
            .map_err(serving_failed)
    }
}
