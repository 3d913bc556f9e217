//! The options of a cluster, and `alluvium worker`.

use std::path::PathBuf;
use std::time::Duration;

use alluvium::Options;
use alluvium::cluster::Cluster;
use alluvium_cluster::worker;
use alluvium_error::bail;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::args::{parse_interval, parse_setting, parse_size};
use crate::context::with_settings;
use crate::listen::{AccessArgs, read_pem};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Run large statements on these workers
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ','
    )]
    workers: Vec<String>,

    /// The token that workers and their coordinators share
    #[arg(
        long,
        global = true,
        value_name = "TOKEN",
        env = "ALLUVIUM_WORKER_TOKEN",
        hide_env_values = true
    )]
    worker_token: Option<String>,

    /// Reach workers by TLS, trusting the authority in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    worker_ca: Option<PathBuf>,

    /// How long a worker may be silent before it counts as lost
    #[arg(long, global = true, value_name = "INTERVAL", default_value = "30s", value_parser = parse_interval)]
    worker_timeout: Duration,

    /// The size of files that is worth a worker; 0 sends all that can be sent [default: 64M]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size_or_zero)]
    worker_min_size: Option<usize>,
}

fn parse_size_or_zero(text: &str) -> Result<usize, &'static str> {
    if text == "0" { Ok(0) } else { parse_size(text) }
}

impl ClusterArgs {
    pub fn apply(&self, options: Options) -> Result<Options> {
        Ok(match self.workers.is_empty() {
            true => options,
            false => options.with_cluster(self.cluster()?),
        })
    }

    fn cluster(&self) -> Result<Cluster> {
        let mut cluster = Cluster::new(&self.workers).with_timeout(self.worker_timeout);
        if let Some(token) = &self.worker_token {
            cluster = cluster.with_token(token);
        }
        if let Some(authority) = &self.worker_ca {
            cluster = cluster.with_tls(read_pem(authority)?);
        }
        if let Some(bytes) = self.worker_min_size {
            cluster = cluster.with_min_bytes(bytes as u64);
        }
        Ok(cluster)
    }

    /// The option, if any, that only a coordinator has a use for.
    pub fn coordinator_option(&self) -> Option<&'static str> {
        let workers = (!self.workers.is_empty()).then_some("--workers");
        workers.or(self.worker_min_size.map(|_| "--worker-min-size"))
    }
}

#[derive(Debug, clap::Args)]
pub struct WorkerArgs {
    /// Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50052")]
    listen: String,

    /// A folder or URL below which the worker may read and write; repeatable
    #[arg(long, value_name = "DIR", required = true)]
    allow_path: Vec<PathBuf>,

    #[command(flatten)]
    access: AccessArgs,

    /// A setting of the worker's stores; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
}

impl WorkerArgs {
    pub fn options(&self) -> Options {
        let options = Options::new().with_allowed_paths(&self.allow_path);
        with_settings(options, &self.set)
    }

    pub async fn run(&self, context: &SessionContext, peers: &ClusterArgs) -> Result<()> {
        if peers.worker_token.is_none() && !self.access.no_token {
            bail!(
                TOKEN_REQUIRED,
                "A worker needs a token: set ALLUVIUM_WORKER_TOKEN here and for its coordinators, \
                 or let every user of this machine in with --no-token"
            );
        }
        // A task that panics would end its rows as if they were complete.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let worker = worker::new(context, &peers.cluster()?)?;
        let socket = self
            .access
            .listen(&self.listen, peers.worker_token.clone())
            .await?;
        Ok(alluvium_server::worker::serve(socket, worker, peers.worker_timeout).await?)
    }
}
