//! The options of `read_kafka`, under Databricks' and Spark's names.

use datafusion::error::DataFusionError;
use std::collections::BTreeMap;
use std::time::Duration;

use alluvium_engine::bind::Context;
use alluvium_engine::bind::table_functions::{option_text, wrong_arguments};
use alluvium_error::bail;
use alluvium_sql::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};
use alluvium_warehouse::stores;
use datafusion::error::Result;
use itertools::Itertools;
use regex::Regex;

use super::connection::Connection;
use crate::errors;
use crate::kafka_position::Offsets;

const USAGE: &str =
    "read_kafka(bootstrapServers => 'host:port', subscribe => 'topic', option => value, ...)";
const KNOWN: &str = "docs/pipelines.md lists the options of read_kafka";
/// Kafka's numbers for the ends of a partition, which also stand in the JSON of offsets.
pub(super) const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;

/// These tune Spark, or Kafka's Java client.
const WITHOUT_EFFECT: [&str; 10] = [
    "fetchoffset.numretries",
    "fetchoffset.retryintervalms",
    "kafka.max.poll.records",
    "kafka.session.timeout.ms",
    "kafka.client.dns.lookup",
    "maxrecordsperpartition",
    "maxtriggerdelay",
    "minoffsetspertrigger",
    "minpartitions",
    "groupidprefix",
];

#[derive(Clone)]
pub(super) enum Subscription {
    Topics(Vec<String>),
    Pattern(Regex),
    Partitions(BTreeMap<String, Vec<i32>>),
}

/// Where reading starts or ends.
#[derive(Clone, PartialEq)]
pub(super) enum Limit {
    /// [`EARLIEST`] or [`LATEST`].
    End(i64),
    Offsets(Offsets),
    /// In milliseconds, as are the next.
    Time(i64),
    Times(Offsets),
}

#[derive(Clone)]
pub(crate) struct KafkaOptions {
    pub(super) connection: Connection,
    pub(super) subscription: Subscription,
    /// The brokers and the subscription as they were given, without a secret.
    pub(super) name: String,
    pub(super) start: Limit,
    pub(super) end: Limit,
    /// Whether a partition that has no record from the starting time on starts at its end.
    pub(super) starts_after_all: bool,
    pub(super) fails_on_loss: bool,
    pub(super) max_records: Option<i64>,
    pub(super) has_headers: bool,
    /// How long to wait for an answer, and for the next record.
    pub(super) request_timeout: Duration,
    pub(super) poll_timeout: Duration,
}

impl KafkaOptions {
    pub fn name(&self) -> String {
        self.name.clone()
    }

    pub async fn new(
        context: &Context<'_>,
        args: &[FunctionArg],
        more: &[(String, String)],
        is_stream: bool,
    ) -> Result<Self> {
        let (mut connection, mut stated) = (Connection::default(), BTreeMap::new());
        let mut given = Vec::new();
        for arg in args {
            let FunctionArg::Named {
                name,
                arg: FunctionArgExpr::Expr(value),
                ..
            } = arg
            else {
                return Err(wrong_arguments(USAGE).into());
            };
            let secrets = connection.secrets.len();
            let value = text(context, value, &mut connection)?;
            given.push((
                name.value.to_ascii_lowercase(),
                value,
                connection.secrets[secrets..].to_vec(),
            ));
        }
        given.extend(
            more.iter()
                .map(|(name, value)| (name.to_ascii_lowercase(), value.clone(), Vec::new())),
        );
        for (name, value, secrets) in given {
            let name = if name == "bootstrapservers" {
                "kafka.bootstrap.servers".to_owned()
            } else {
                name
            };
            if !secrets.is_empty()
                && !name.starts_with("kafka.sasl.")
                && !name.ends_with("servers")
                && !name.ends_with("pem")
                && !stores::is_secret(&name)
            {
                return Err(errors::invalid_option(
                    name,
                    "a secret may stand only for the brokers and for credentials",
                )
                .into());
            }
            let is_taken = match name.strip_prefix("kafka.") {
                Some(own) => connection.set(context, own, &value).await?,
                None => false,
            };
            let is_hidden =
                |password: &String| secrets.iter().any(|secret| password.contains(secret));
            if is_taken
                && stores::is_secret(&name)
                && !context.sees_session()
                && !connection.secrets.last().is_some_and(is_hidden)
            {
                bail!(
                    UNSUPPORTED_FEATURE,
                    "the option {name} would be stored with the query, for all to read; give its password as secret('scope', 'key')"
                );
            } else if !is_taken
                && !WITHOUT_EFFECT.contains(&name.as_str())
                && stated.insert(name.clone(), value).is_some()
            {
                return Err(errors::invalid_option(name, "it is given twice").into());
            }
        }
        connection.check(context)?;
        Self::of(connection, Stated(stated), is_stream)
    }

    fn of(connection: Connection, mut stated: Stated, is_stream: bool) -> Result<Self> {
        let ways = ["subscribe", "subscribepattern", "assign"]
            .map(|name| Some(format!("{name} {}", stated.0.get(name)?)));
        let Ok(way) = ways.into_iter().flatten().exactly_one() else {
            bail!(
                INVALID_OPTIONS,
                "read_kafka needs exactly one of the options subscribe, subscribePattern and assign"
            );
        };
        let subscriptions = [
            stated.take("subscribe", "it is a list of topics", |list| {
                let topics = list
                    .split(',')
                    .map(str::trim)
                    .filter(|topic| !topic.is_empty())
                    .map(str::to_owned)
                    .unique()
                    .collect_vec();
                (!topics.is_empty()).then_some(Subscription::Topics(topics))
            })?,
            stated.take("subscribePattern", "it is a regular expression", |text| {
                Regex::new(&format!("^(?:{text})$"))
                    .ok()
                    .map(Subscription::Pattern)
            })?,
            stated.take(
                "assign",
                r#"it is JSON such as {"topic": [0, 1]}"#,
                |text| {
                    serde_json::from_str(text)
                        .ok()
                        .map(Subscription::Partitions)
                },
            )?,
        ];
        let start = stated
            .limit("starting")?
            .unwrap_or(Limit::End(if is_stream { LATEST } else { EARLIEST }));
        let end = if is_stream {
            None
        } else {
            stated.limit("ending")?
        };
        if (!is_stream && start == Limit::End(LATEST)) || end == Some(Limit::End(EARLIEST)) {
            bail!(
                INVALID_OPTIONS,
                "a query can neither start at the latest offsets nor end at the earliest"
            );
        }
        let flag = |text: &str| text.to_ascii_lowercase().parse().ok();
        let count = |text: &str| text.parse().ok().filter(|count: &i64| *count > 0);
        let mut timeout = |name, seconds| {
            let millis = stated.take(name, "it is a number of milliseconds", count)?;
            Ok::<_, DataFusionError>(millis.map_or(Duration::from_secs(seconds), |millis| {
                Duration::from_millis(millis.min(i32::MAX.into()).unsigned_abs())
            }))
        };
        let (request_timeout, poll_timeout) = (
            timeout("kafka.request.timeout.ms", 10)?,
            timeout("kafkaConsumer.pollTimeoutMs", 30)?,
        );
        let options = Self {
            name: connection.redacted(&format!(
                "kafka://{} {way}",
                connection.settings["bootstrap.servers"]
            )),
            subscription: subscriptions
                .into_iter()
                .flatten()
                .next()
                .unwrap_or(Subscription::Topics(Vec::new())),
            start,
            end: end.unwrap_or(Limit::End(LATEST)),
            starts_after_all: stated.take(
                "startingOffsetsByTimestampStrategy",
                "it is error or latest",
                |text| {
                    ["error", "latest"]
                        .iter()
                        .position(|own| own.eq_ignore_ascii_case(text))
                },
            )? == Some(1),
            fails_on_loss: stated.take("failOnDataLoss", "it is true or false", flag)?
                != Some(false),
            max_records: stated
                .take("maxOffsetsPerTrigger", "it is a positive number", count)?
                .filter(|_| is_stream),
            has_headers: stated.take("includeHeaders", "it is true or false", flag)? != Some(false),
            request_timeout,
            poll_timeout,
            connection,
        };
        match stated.0.into_keys().next() {
            Some(unknown) => Err(errors::invalid_option(unknown, KNOWN).into()),
            None => Ok(options),
        }
    }
}

/// The options that are still to be read, by their names in lower case.
struct Stated(BTreeMap<String, String>);

impl Stated {
    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parsed = |value: String| {
            parse(value.trim())
                .ok_or_else(|| errors::invalid_option(format!("{name} = {value}"), expected))
        };
        Ok(self
            .0
            .remove(&name.to_ascii_lowercase())
            .map(parsed)
            .transpose()?)
    }

    /// As in Spark, a time goes before times by partition, and those before offsets.
    fn limit(&mut self, prefix: &str) -> Result<Option<Limit>> {
        const JSON: &str = r#"it is JSON such as {"topic": {"0": 23, "1": 5}}"#;
        let time = self.take(
            &format!("{prefix}Timestamp"),
            "it counts milliseconds since 1970",
            |text| text.parse().ok().filter(|time| *time >= 0).map(Limit::Time),
        )?;
        let by_partition = |text: &str, lowest| {
            serde_json::from_str(text).ok().filter(|all: &Offsets| {
                all.values()
                    .flat_map(BTreeMap::values)
                    .all(|value| *value >= lowest)
            })
        };
        let times = self.take(&format!("{prefix}OffsetsByTimestamp"), JSON, |text| {
            by_partition(text, 0).map(Limit::Times)
        })?;
        let offsets = self.take(
            &format!("{prefix}Offsets"),
            &format!("if not earliest or latest, {JSON}"),
            |text| match text.to_ascii_lowercase().as_str() {
                "earliest" => Some(Limit::End(EARLIEST)),
                "latest" => Some(Limit::End(LATEST)),
                _ => by_partition(text, EARLIEST).map(Limit::Offsets),
            },
        )?;
        Ok(time.or(times).or(offsets))
    }
}

/// The text of an option's value. A call of `secret` may only be joined to other text, so that no
/// expression can show it, or fail depending on it.
fn text(context: &Context, value: &ast::Expr, connection: &mut Connection) -> Result<String> {
    let constant = |value| option_text(context.constant(value)?, USAGE);
    let parts = match value {
        ast::Expr::Nested(inner) => vec![inner.as_ref()],
        ast::Expr::BinaryOp {
            left,
            op: BinaryOperator::StringConcat,
            right,
        } => vec![left.as_ref(), right],
        ast::Expr::Function(ast::Function {
            name,
            args: FunctionArguments::List(list),
            ..
        }) => {
            let args = list.args.iter().map(|arg| match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                _ => None,
            });
            match (
                name.to_string().to_ascii_lowercase().as_str(),
                args.collect::<Option<Vec<_>>>(),
            ) {
                ("secret", Some(args)) if let [scope, key] = args[..] => {
                    return connection.secret(context, &constant(scope)?, &constant(key)?);
                }
                ("concat", Some(args)) => args,
                _ => return constant(value),
            }
        }
        _ => return constant(value),
    };
    parts
        .into_iter()
        .map(|part| text(context, part, connection))
        .collect()
}
