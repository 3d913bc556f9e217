//! An address that is listened on, and the rules for who may connect to it.

use std::net::SocketAddr;

use alluvium_cluster::Token;
use alluvium_error::{Error, bail, err};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use uuid::Uuid;

/// Both in PEM.
pub struct Tls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub struct Socket {
    address: SocketAddr,
    pub(crate) connections: TcpIncoming,
    pub(crate) transport: Server,
    pub(crate) token: Option<Token>,
}

impl Socket {
    /// Any `HOST:PORT` but a loopback one needs a `token`, which clients must then give.
    pub async fn bind(
        listen: &str,
        token: Option<String>,
        tls: Option<Tls>,
    ) -> Result<Self, Error> {
        let token = token.map(Token::new).transpose()?;
        let mut transport = Server::builder();
        if let Some(tls) = tls {
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(tls.certificate, tls.key));
            transport = transport.tls_config(tls).map_err(|error| {
                err!(
                    INVALID_CERTIFICATE,
                    "Cannot use the certificate and its key: {}",
                    root_cause(&error)
                )
            })?;
        }
        let failure =
            |cause: std::io::Error| err!(LISTEN_FAILED, "Cannot listen on {listen}: {cause}");
        let listener = TcpListener::bind(listen).await.map_err(failure)?;
        let address = listener.local_addr().map_err(failure)?;
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            bail!(
                TOKEN_REQUIRED,
                "Other machines can reach {address}, so the server needs a token of your own"
            );
        }
        Ok(Self {
            address,
            connections: TcpIncoming::from(listener).with_nodelay(Some(true)),
            transport,
            token,
        })
    }

    /// Admits only those who give the random token that this returns.
    pub fn make_token(&mut self) -> Result<&str, Error> {
        let token = Token::new(Uuid::new_v4().simple().to_string())?;
        Ok(self.token.insert(token).reveal())
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

pub(crate) fn serving_failed(error: tonic::transport::Error) -> Error {
    err!(SERVER_FAILED, "{}", root_cause(&error))
}

/// tonic's own message is only "transport error".
fn root_cause(error: &tonic::transport::Error) -> String {
    alluvium_error::causes(error)
        .last()
        .unwrap_or(error)
        .to_string()
}
