//! A session that runs statements one after the other, and records what it was told.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use alluvium::datafusion::error::Result;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium::{DeltaSessionExt, Options, conflicting_version, error_class, error_message};
use alluvium_log::Clock;
use itertools::Itertools;
use tokio::time::timeout;

use super::World;
use super::bucket::ROOT;
use super::network::{Connection, Network};
use super::scenario::Job;
use super::statement::Statement;
use crate::support::rows;

const USER_METADATA: &str = "spark.databricks.delta.commitInfo.userMetadata";
const TXN: &str = "spark.databricks.delta.write.txn";
const SKEW_MILLIS: i64 = 700;
const PATIENCE: Duration = Duration::from_hours(1);

#[derive(Debug, Clone)]
pub enum Outcome {
    /// With the rows of its result, sorted.
    Acknowledged(Vec<String>),
    Refused {
        class: &'static str,
        winner: Option<usize>,
        message: String,
    },
    /// It was told that its commit may or may not have landed.
    Unknown,
    /// It never got an answer.
    Crashed,
}

#[derive(Debug, Clone)]
pub struct Record {
    pub number: usize,
    pub job: Job,
    pub retries: bool,
    /// The table's latest versions when it began and when it ended.
    pub versions: (usize, usize),
    pub times: (u64, u64),
    pub met_fault: bool,
    pub outcome: Outcome,
}

pub struct Client<'a> {
    world: &'a World,
    ctx: SessionContext,
    /// The session's number and its network, unless it reaches the bucket directly.
    remote: Option<(usize, Arc<Network>)>,
}

impl<'a> Client<'a> {
    pub fn direct(world: &'a World) -> Self {
        Self::open(world, None)
    }

    pub async fn connect(world: &'a World, number: usize) -> Self {
        let scenario = &world.scenario;
        let network = Network::new(scenario.seed, number, scenario.fault_rate, world.clock);
        let client = Self::open(world, Some((number, Arc::new(network))));
        for setting in &scenario.settings {
            client.query(&format!("SET {setting}")).await;
        }
        if !client.retries() {
            client
                .query("SET alluvium.transaction.maxRetries = 0")
                .await;
        }
        client
    }

    fn open(world: &'a World, remote: Option<(usize, Arc<Network>)>) -> Self {
        let skew = remote
            .as_ref()
            .map_or(0, |(number, _)| (*number as i64 - 1) * SKEW_MILLIS);
        let clock: Arc<dyn Clock> = Arc::new(world.clock.skewed(skew));
        let config = SessionConfig::new().with_target_partitions(world.scenario.threads);
        let ctx = SessionContext::new_with_config(config.with_extension(Arc::new(clock)));
        let network = remote.as_ref().map(|(_, network)| Arc::clone(network));
        let store = Connection {
            bucket: Arc::clone(&world.bucket),
            network,
        };
        ctx.register_object_store(&ROOT.parse().unwrap(), Arc::new(store));
        alluvium::install(
            &ctx,
            Options::new().with_warehouse(format!("{ROOT}/warehouse")),
        )
        .unwrap();
        Self { world, ctx, remote }
    }

    fn retries(&self) -> bool {
        (self.remote.as_ref()).is_none_or(|(number, _)| self.world.scenario.retries[*number])
    }

    pub async fn try_query(&self, sql: &str) -> Result<Vec<String>> {
        let rows = rows(self.ctx.delta_sql(sql).await?).await?;
        Ok(rows.into_iter().sorted().collect())
    }

    pub async fn query(&self, sql: &str) -> Vec<String> {
        (self.try_query(sql).await).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn run_all(&mut self, seeds: &[u64]) {
        let world = self.world;
        for seed in seeds {
            let job = world.scenario.job(
                *seed,
                world.records.borrow().len(),
                world.bucket.latest_version(),
            );
            // As its author would, since that is what idempotent writes are for.
            if !self.run(job.clone()).await && job.txn.is_some() {
                self.run(job).await;
            }
        }
    }

    /// Returns whether the statement was acknowledged.
    pub async fn run(&mut self, job: Job) -> bool {
        let World {
            records,
            bucket,
            clock,
            ..
        } = self.world;
        let (number, version, time) = (
            records.borrow().len(),
            bucket.latest_version(),
            clock.elapsed(),
        );
        records.borrow_mut().push(Record {
            number,
            job: job.clone(),
            retries: self.retries(),
            versions: (version, version),
            times: (time, time),
            met_fault: false,
            outcome: Outcome::Crashed,
        });
        let outcome = tokio::select! {
            biased;
            () = self.crash() => Outcome::Crashed,
            result = timeout(PATIENCE, self.attempt(&job, number)) => Outcome::of(result.expect("a statement hangs")),
        };
        {
            let record = &mut records.borrow_mut()[number];
            (record.versions.1, record.times.1) = (bucket.latest_version(), clock.elapsed());
            record.met_fault =
                (self.remote.as_ref()).is_some_and(|(_, network)| network.had_fault_since(time));
            record.outcome = outcome.clone();
        }
        if let (Outcome::Crashed, Some((session, _))) = (&outcome, &self.remote) {
            *self = Self::connect(self.world, *session).await;
        }
        matches!(outcome, Outcome::Acknowledged(_))
    }

    async fn crash(&self) {
        match &self.remote {
            Some((_, network)) => network.crash.notified().await,
            None => std::future::pending().await,
        }
    }

    async fn attempt(&self, job: &Job, number: usize) -> Result<Vec<String>> {
        self.query(&format!("SET {USER_METADATA} = {number}")).await;
        if let Some((app, version)) = job.txn {
            self.query(&format!("SET {TXN}AppId = {app}")).await;
            self.query(&format!("SET {TXN}Version = {version}")).await;
        }
        let result = self.try_query(&job.statement.to_string()).await;
        if job.txn.is_some() {
            self.query(&format!("RESET {TXN}AppId")).await;
            self.query(&format!("RESET {TXN}Version")).await;
        }
        result
    }
}

impl Outcome {
    fn of(result: Result<Vec<String>>) -> Self {
        let error = match result {
            Ok(rows) => return Self::Acknowledged(rows),
            Err(error) => error,
        };
        match error_class(&error).unwrap_or("no class") {
            class if class.ends_with("OUTCOME_UNKNOWN") => Self::Unknown,
            class => Self::Refused {
                class,
                winner: conflicting_version(&error).map(|version| version as usize),
                message: error_message(&error),
            },
        }
    }
}

/// Leaves out what holds random names.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            number,
            job,
            versions,
            times,
            met_fault,
            ..
        } = self;
        write!(
            f,
            "#{number} at {times:?}, versions {versions:?}: {}",
            job.statement
        )?;
        write!(
            f,
            "{}",
            job.txn.iter().map(|txn| format!(" as {txn:?}")).join("")
        )?;
        write!(f, "{} => ", if *met_fault { ", with faults" } else { "" })?;
        match (&self.outcome, &job.statement) {
            (Outcome::Acknowledged(_), Statement::Maintain(_)) => write!(f, "Acknowledged"),
            (
                Outcome::Refused {
                    winner: Some(winner),
                    ..
                },
                _,
            ) => write!(f, "lost to {winner}"),
            (Outcome::Refused { .. }, _) if *met_fault => write!(f, "Refused"),
            (Outcome::Refused { class, .. }, _) => write!(f, "{class}"),
            (outcome, _) => write!(f, "{outcome:?}"),
        }
    }
}
