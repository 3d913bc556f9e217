//! Running statements on workers.
//!
//! This crate is internal to Alluvium and has no stable API, except for [`Cluster`].
//!
//! A physical plan goes through these modules in turn:
//!
//! - `placement`, an optimizer rule, replaces each large subtree by a `RemoteExec`.
//! - `remote` executes that node, and retries if a worker is lost.
//! - `stages` cuts the subtree into stages for the reachable workers, once per attempt.
//! - `link` sends the stages, serialized by `codec`.

mod codec;
mod coordinator;
mod errors;
mod link;
mod placement;
mod portable;
mod remote;
mod settings;
mod stages;
mod subqueries;
mod token;
pub mod worker;

use std::fmt;
use std::time::Duration;

pub use self::coordinator::install;
pub use self::token::Token;

/// The workers of a session, and how to reach them.
#[derive(Clone)]
#[must_use]
#[non_exhaustive]
pub struct Cluster {
    workers: Vec<String>,
    token: Option<String>,
    authority: Option<Vec<u8>>,
    timeout: Duration,
    min_bytes: u64,
}

impl Cluster {
    /// Each worker is given as `HOST:PORT`. The other workers must be able to reach that address
    /// too.
    pub fn new(workers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            workers: workers.into_iter().map(Into::into).collect(),
            token: None,
            authority: None,
            timeout: Duration::from_secs(30),
            min_bytes: 64 << 20,
        }
    }

    /// The token that the workers were started with.
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Connects over TLS, trusting the certificate authority whose PEM certificate is `authority`.
    pub fn with_tls(mut self, authority: impl Into<Vec<u8>>) -> Self {
        self.authority = Some(authority.into());
        self
    }

    /// How long a worker may leave a ping unanswered before it counts as lost: 30 s by default.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The least input, in bytes of files, for each worker that is used: 64 MiB by default. A
    /// statement that reads less runs locally. With 0, every plan that can run on workers uses all
    /// of them.
    pub fn with_min_bytes(mut self, bytes: u64) -> Self {
        self.min_bytes = bytes;
        self
    }
}

/// Leaves out the token.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("workers", &self.workers)
            .field("timeout", &self.timeout)
            .field("min_bytes", &self.min_bytes)
            .finish_non_exhaustive()
    }
}
