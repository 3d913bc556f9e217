//! Connections to the brokers. Each call blocks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvium_error::{Error, Result, err};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::connection::Connection;
use super::options::{KafkaOptions, Subscription};
use crate::kafka_position::Offsets;

const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "alluvium"),
    // librdkafka wants a group even for partitions that are assigned by hand. It is never joined.
    ("group.id", "alluvium"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    // Only records that exist are asked for, and a fetch that waits would hold up the next request.
    ("fetch.wait.max.ms", "5"),
    ("fetch.queue.backoff.ms", "5"),
];
const QUEUED_KILOBYTES: &str = "16384";
const MOST_IDLE: usize = 16;
/// A request is repeated at this interval, so that a refused login shows without the whole wait.
const ATTEMPT: Duration = Duration::from_secs(2);

/// A topic, and the number of one of its partitions.
pub(super) type Partition = (String, i32);

/// The `SessionConfig` extension that keeps connections open from one batch to the next.
#[derive(Default)]
pub struct KafkaClients(Mutex<Vec<Client>>);

pub(super) struct Client {
    pub consumer: BaseConsumer<LastError>,
    connection: Connection,
    fails_on_loss: bool,
}

/// What librdkafka last said was wrong. Its errors themselves only have a code.
#[derive(Default)]
pub(super) struct LastError(Mutex<Option<String>>);

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastError {}

impl KafkaClients {
    /// Runs `work` with a client for `options`. One whose work has failed is not used again.
    pub(super) fn with<T>(
        &self,
        options: &KafkaOptions,
        work: impl FnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let fits = |idle: &Client| {
            (&idle.connection, idle.fails_on_loss) == (&options.connection, options.fails_on_loss)
        };
        let idle = self.0.lock().extract_if(.., |idle| fits(idle)).next();
        let client = idle.map_or_else(|| Client::new(options), Ok)?;
        let outcome = work(&client)?;
        let mut idle = self.0.lock();
        idle.push(client);
        let oldest = (idle.len() > MOST_IDLE).then(|| idle.remove(0));
        // Closing a client takes a while, so the lock goes first.
        drop((idle, oldest));
        Ok(outcome)
    }
}

impl Client {
    fn new(options: &KafkaOptions) -> Result<Self> {
        let (mut config, connection) = (ClientConfig::new(), options.connection.clone());
        for (key, value) in DEFAULTS {
            config.set(key, value);
        }
        config.set("queued.max.messages.kbytes", QUEUED_KILOBYTES);
        config.set(
            "auto.offset.reset",
            if options.fails_on_loss {
                "error"
            } else {
                "earliest"
            },
        );
        if !connection
            .settings
            .keys()
            .any(|key| key.starts_with("ssl.ca."))
        {
            // The built-in OpenSSL does not know where this system keeps its certificates.
            config.set("ssl.ca.location", "probe");
        }
        for (key, value) in &connection.settings {
            config.set(*key, value);
        }
        let consumer = config.create_with_context(LastError::default());
        let consumer = consumer.map_err(|error| {
            err!(
                INVALID_OPTIONS,
                "{}",
                connection.redacted(&error.to_string())
            )
        })?;
        Ok(Self {
            consumer,
            connection,
            fails_on_loss: options.fails_on_loss,
        })
    }

    pub fn failure(&self, what: impl std::fmt::Display) -> Error {
        let reason = self
            .consumer
            .context()
            .0
            .lock()
            .take()
            .map(|reason| format!(" ({reason})"));
        let text = format!(
            "Kafka at {}: {what}{}",
            self.connection.settings["bootstrap.servers"],
            reason.unwrap_or_default()
        );
        err!(KAFKA_FAILED, "{}", self.connection.redacted(&text))
    }

    /// Repeats `request` until it succeeds, fails for good, or has taken `timeout`.
    fn ask<T>(&self, timeout: Duration, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            let error = match request(
                ATTEMPT.min(timeout).max(
                    started
                        .elapsed()
                        .min(timeout.saturating_sub(started.elapsed())),
                ),
            ) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let events =
                std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(50))?.err());
            match events
                .chain([error.clone()])
                .find(|error| !is_passing(error))
            {
                Some(lasting) => return Err(self.failure(lasting)),
                None if started.elapsed() >= timeout => return Err(self.failure(error)),
                None => {}
            }
        }
    }

    /// The cluster's id, and each partition that `options` subscribe to.
    pub fn partitions(&self, options: &KafkaOptions) -> Result<(Option<String>, Vec<Partition>)> {
        let topics = match &options.subscription {
            Subscription::Topics(topics) => topics.iter().map(Some).collect(),
            Subscription::Partitions(topics) => topics.keys().map(Some).collect(),
            Subscription::Pattern(_) => vec![None],
        };
        let mut found = Vec::new();
        for topic in topics {
            let metadata = self.ask(options.request_timeout, |wait| {
                self.consumer
                    .fetch_metadata(topic.map(String::as_str), wait)
            })?;
            for topic in metadata.topics() {
                let (name, all) = (
                    topic.name(),
                    topic.partitions().iter().map(|partition| partition.id()),
                );
                let partitions: Vec<_> = match &options.subscription {
                    Subscription::Pattern(pattern)
                        if !pattern.is_match(name) || name.starts_with("__") =>
                    {
                        continue;
                    }
                    _ if let Some(code) = topic.error() => {
                        return Err(self.failure(format!(
                            "the topic {name}: {}",
                            RDKafkaErrorCode::from(code)
                        )));
                    }
                    Subscription::Partitions(chosen) => {
                        chosen.get(name).cloned().unwrap_or_default()
                    }
                    _ => all.clone().collect(),
                };
                if let Some(unknown) = partitions
                    .iter()
                    .find(|partition| !all.clone().any(|own| own == **partition))
                {
                    return Err(
                        self.failure(format!("the topic {name} has no partition {unknown}"))
                    );
                }
                found.extend(
                    partitions
                        .into_iter()
                        .map(|partition| (name.to_owned(), partition)),
                );
            }
        }
        found.sort();
        found.dedup();
        Ok((
            self.consumer
                .client()
                .fetch_cluster_id(options.request_timeout),
            found,
        ))
    }

    /// For each partition, the first offset from a time on, or for a negative time that of an end.
    /// A partition without such a record is left out. The latest offset lies before any open transaction.
    pub fn offsets_at(
        &self,
        times: impl Iterator<Item = (String, i32, i64)>,
        options: &KafkaOptions,
    ) -> Result<Offsets> {
        let asked: HashMap<_, _> = times
            .map(|(topic, partition, time)| ((topic, partition), Offset::from_raw(time)))
            .collect();
        let mut offsets = Offsets::new();
        if asked.is_empty() {
            return Ok(offsets);
        }
        let answer = self.ask(options.request_timeout, |wait| {
            let answer = self
                .consumer
                .offsets_for_times(TopicPartitionList::from_topic_map(&asked)?, wait)?;
            answer
                .elements()
                .iter()
                .try_for_each(|partition| partition.error())?;
            Ok(answer)
        })?;
        for found in answer.elements() {
            if let Offset::Offset(offset) = found.offset() {
                offsets
                    .entry(found.topic().to_owned())
                    .or_default()
                    .insert(found.partition(), offset);
            }
        }
        Ok(offsets)
    }
}

/// Whether waiting may mend `error`, as after a broker's restart or a change of leader.
pub(super) fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            AllBrokersDown
                | BrokerTransportFailure
                | OperationTimedOut
                | TimedOutQueue
                | RequestTimedOut
                | Resolve
                | NotLeaderForPartition
                | LeaderNotAvailable
                | OffsetNotAvailable
                | NetworkException
                | ReplicaNotAvailable
                | FencedLeaderEpoch
                | UnknownLeaderEpoch
                | GroupAuthorizationFailed
        )
    )
}
