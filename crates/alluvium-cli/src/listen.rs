//! What `serve` and `worker` share: opening an address, with or without TLS and a token.

use std::path::{Path, PathBuf};

use alluvium_error::{bail, err};
use alluvium_server::{Socket, Tls};
use datafusion::error::Result;

use crate::errors::{note, warn};

#[derive(Debug, clap::Args)]
pub struct AccessArgs {
    /// Ask for no token, and so give every user of this machine the rights of this process
    #[arg(long)]
    pub no_token: bool,

    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    pub async fn listen(&self, address: &str, token: Option<String>) -> Result<Socket> {
        if self.no_token && token.is_some() {
            bail!(
                INVALID_TOKEN,
                "There is a token, by option or in the environment: remove it, or leave out \
                 --no-token"
            );
        }
        let tls = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls {
                certificate: read_pem(certificate)?,
                key: read_pem(key)?,
            }),
            _ => None,
        };
        let has_tls = tls.is_some();
        let socket = Socket::bind(address, token, tls).await?;
        let (address, scheme) = (socket.address(), if has_tls { "grpc+tls" } else { "grpc" });
        note(format_args!("Listening on {scheme}://{address}"));
        if !has_tls && !address.ip().is_loopback() {
            warn("without --tls-cert, the token and all rows travel unencrypted");
        }
        Ok(socket)
    }
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| {
        err!(
            INVALID_CERTIFICATE,
            "Cannot read {}: {cause}",
            path.display()
        )
        .into()
    })
}
