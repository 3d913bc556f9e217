//! An Arrow Flight SQL server for a session that Alluvium is installed on.
//!
//! This crate is internal to Alluvium and has no stable API.
//!
//! A statement that changes something runs in the call that submits it, and its ticket only
//! fetches the stored result. So it runs once, whether a client fetches never or twice. A query
//! runs when its ticket is fetched, as fast as the client reads.

mod actions;
mod clients;
mod connection;
mod gate;
mod ingest;
mod metadata;
mod prepared;
mod results;
mod service;
mod status;
mod upload;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};

use crate::connection::Connection;
pub use crate::results::AFFECTED_ROWS;
use crate::service::Service;

/// How long running statements may go on after the server was told to stop.
const GRACE: Duration = Duration::from_secs(10);
/// How long clients then have to hear that their statements were cancelled.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Finds the clients that vanished, so that their statements stop.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION: u32 = 256;
/// A batch of uploaded rows is one message.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("[LISTEN_FAILED] Cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error("[TOKEN_REQUIRED] Other machines can reach {0}, so the server needs a token")]
    TokenRequired(SocketAddr),
    #[error("[INVALID_TOKEN] A token is one or more ASCII letters, digits and symbols")]
    InvalidToken,
    #[error("[INVALID_CERTIFICATE] Cannot use the certificate and its key: {}", causes(.0))]
    Tls(tonic::transport::Error),
    #[error("[SERVER_FAILED] {}", causes(.0))]
    Serve(tonic::transport::Error),
}

fn causes(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(source) => causes(source),
        None => error.to_string(),
    }
}

pub struct Config {
    /// `HOST:PORT`
    pub listen: String,
    /// What clients must give, as a bearer token or as the password of any user.
    pub token: Option<String>,
    pub tls: Option<Tls>,
    pub limits: Limits,
}

/// Both in PEM.
pub struct Tls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub statement_bytes: usize,
    pub statement_time: Option<Duration>,
    pub running_statements: usize,
    /// Only reported to clients: it is the session that refuses writes.
    pub read_only: bool,
}

pub struct Server {
    address: SocketAddr,
    listener: TcpListener,
    transport: tonic::transport::Server,
    service: Service,
}

impl Server {
    /// Each client gets a session of its own, which starts as `template`.
    pub async fn bind(template: SessionContext, config: Config) -> Result<Self, Error> {
        let is_usable =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        if !config.token.iter().all(is_usable) {
            return Err(Error::InvalidToken);
        }
        let mut transport = tonic::transport::Server::builder()
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEP_ALIVE));
        if let Some(tls) = config.tls {
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(tls.certificate, tls.key));
            transport = transport.tls_config(tls).map_err(Error::Tls)?;
        }
        let failure = |source| Error::Listen {
            address: config.listen.clone(),
            source,
        };
        let listener = TcpListener::bind(&config.listen).await.map_err(failure)?;
        let address = listener.local_addr().map_err(failure)?;
        if config.token.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::TokenRequired(address));
        }
        Ok(Self {
            address,
            listener,
            transport,
            service: Service::new(template, config.token, config.limits),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` ends, then lets the running statements finish or cancels them.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (gate, stopping) = (self.service.gate.clone(), CancellationToken::new());
        let connections = TcpIncoming::from(self.listener).with_nodelay(Some(true));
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
        let mut serving = std::pin::pin!(
            self.transport
                .add_service(service)
                .serve_with_incoming_shutdown(
                    connections.map_ok(Connection::new),
                    stopping.cancelled(),
                )
        );
        tokio::select! {
            outcome = &mut serving => return outcome.map_err(Error::Serve),
            () = stop => stopping.cancel(),
        }
        tokio::select! {
            outcome = &mut serving => return outcome.map_err(Error::Serve),
            _ = timeout(GRACE, gate.drain()) => gate.cancel_all(),
        }
        timeout(LAST_WORDS, serving)
            .await
            .unwrap_or(Ok(()))
            .map_err(Error::Serve)
    }
}
