//! `alluvium serve`: its options, and the server's start.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use alluvium::Options;
use alluvium_error::err;
use alluvium_server::{Limits, Server};
use clap::value_parser;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use tempfile::NamedTempFile;

use crate::args::{parse_interval, parse_setting, parse_size};
use crate::context::with_settings;
use crate::errors::note;
use crate::listen::AccessArgs;

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Any address but a loopback one needs --token; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
    listen: String,

    /// What clients must give, as a bearer token or as the password [default: a new one]
    #[arg(long, env = "ALLUVIUM_TOKEN", hide_env_values = true)]
    token: Option<String>,

    #[command(flatten)]
    access: AccessArgs,

    /// A folder or URL that clients may reach besides the warehouse; repeatable
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,

    /// A Kafka broker that clients may name in read_kafka; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    allow_broker: Vec<String>,

    /// Refuse every statement that would change a table, the catalog or a file
    #[arg(long)]
    read_only: bool,

    /// A setting with which each session starts; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,

    /// The longest text of a statement
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = parse_size)]
    max_statement_size: usize,

    /// Cancel a statement after this long, such as 30s or 10m [default: never]
    #[arg(long, value_name = "INTERVAL", value_parser = parse_interval)]
    statement_timeout: Option<Duration>,

    /// How many statements run at once; others wait
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    max_statements: u16,
}

impl ServeArgs {
    pub fn confine(&self, options: Options) -> Options {
        let options = options.with_read_only(self.read_only);
        let options = options
            .with_allowed_paths(&self.allow_path)
            .with_allowed_brokers(&self.allow_broker);
        with_settings(options, &self.set)
    }

    pub async fn run(
        &self,
        context: &SessionContext,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let limits = Limits {
            statement_bytes: self.max_statement_size,
            statement_time: self.statement_timeout,
            running_statements: self.max_statements.into(),
            read_only: self.read_only,
        };
        let mut socket = self.access.listen(&self.listen, self.token.clone()).await?;
        let needs_token = self.token.is_none() && !self.access.no_token;
        let token_file = needs_token
            .then(|| socket.make_token())
            .transpose()?
            .map(show_to_owner);
        let _token_file = token_file.transpose().map_err(|cause| {
            err!(
                START_FAILED,
                "Cannot write the server's token to a temporary file; give one with \
                 ALLUVIUM_TOKEN: {cause}"
            )
        })?;
        Ok(Server::new(socket, context.clone(), limits)
            .run(stop)
            .await?)
    }
}

/// Standard error may be a log that others read, so only a terminal gets the token itself. The
/// file can be read by its owner alone, and is removed when it is dropped.
fn show_to_owner(token: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("alluvium-token-")?;
    file.write_all(token.as_bytes())?;
    note(format_args!("The token is in {}", file.path().display()));
    if io::stderr().is_terminal() {
        note(format_args!("Token: {token}"));
    }
    Ok(file)
}
