//! Session settings, under Spark's names.
//!
//! Each key is honoured, refused, accepted without effect, or kept as a variable for `${key}`. A
//! Spark setting that could change a result is never ignored: if Alluvium does not implement the
//! value, `SET` fails.

mod unknown;

use std::collections::BTreeMap;
use std::fmt;

use alluvium_error::{Error, bail, err};
use alluvium_log::parse_size;
use datafusion::error::Result;

use crate::stores;
use crate::stores::{INSTANCE_CREDENTIALS, StoreOptions};

/// Keys with this prefix are DataFusion's own options.
pub const HOST_PREFIX: &str = "datafusion.";
pub const TIME_ZONE: &str = "spark.sql.session.timeZone";
pub const DEFAULT_TIME_ZONE: &str = "UTC";
pub const ANSI: &str = "spark.sql.ansi.enabled";
pub const RECURSION_LEVELS: &str = "spark.sql.cteRecursionLevelLimit";
pub const RECURSION_ROWS: &str = "spark.sql.cteRecursionRowLimit";
pub const ASSUME_VACUUM_ENDED: &str = "alluvium.vacuum.assumeEnded";
pub const AUTO_COMPACT: &str = "spark.databricks.delta.autoCompact.enabled";
pub const AUTO_COMPACT_FILES: &str = "spark.databricks.delta.autoCompact.minNumFiles";
pub const AUTO_COMPACT_MAX: &str = "spark.databricks.delta.autoCompact.maxFileSize";
pub const AUTO_COMPACT_MIN: &str = "spark.databricks.delta.autoCompact.minFileSize";
pub const AUTO_MERGE: &str = "spark.databricks.delta.schema.autoMerge.enabled";
pub const MAX_RETRIES: &str = "alluvium.transaction.maxRetries";
pub const MISSING_VECTORS: &str = "alluvium.fsck.missingDeletionVectors";
pub const OPTIMIZE_BATCH: &str = "spark.databricks.delta.optimize.batchSize";
pub const OPTIMIZE_MAX: &str = "spark.databricks.delta.optimize.maxFileSize";
pub const OPTIMIZE_MIN: &str = "spark.databricks.delta.optimize.minFileSize";
pub const OPTIMIZE_WRITE: &str = "spark.databricks.delta.optimizeWrite.enabled";
pub const RETENTION_CHECK: &str = "spark.databricks.delta.retentionDurationCheck.enabled";
pub const TXN_APP_ID: &str = "spark.databricks.delta.write.txnAppId";
pub const TXN_AUTO_RESET: &str = "spark.databricks.delta.write.txnVersion.autoReset.enabled";
pub const TXN_VERSION: &str = "spark.databricks.delta.write.txnVersion";
pub const USER_METADATA: &str = "spark.databricks.delta.commitInfo.userMetadata";
const AUTOCOMMIT: &str = "autocommit";
const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
const PROPERTY_DEFAULTS: &str = "spark.databricks.delta.properties.defaults.";

/// The values that a known setting accepts.
#[derive(Clone, Copy)]
enum Values {
    /// The values that Alluvium implements, the default first. Any other is refused, since ignoring
    /// it would give a result that the user did not ask for.
    OneOf(&'static [&'static str]),
    /// Like `OneOf`, but with no default: while the setting is unset, a table property decides.
    Override(&'static [&'static str]),
    /// A non-negative integer, with its default if it has one.
    Count(Option<&'static str>),
    Size,
    Text,
    Zone,
}

const OFF: Values = Values::OneOf(&["false", "true"]);
const CORRECTED: Values = Values::OneOf(&["CORRECTED"]);

const KNOWN: &[(&str, Values)] = &[
    (ASSUME_VACUUM_ENDED, OFF),
    (
        AUTO_COMPACT,
        Values::Override(&["true", "false", "auto", "legacy"]),
    ),
    (AUTO_COMPACT_FILES, Values::Count(Some("50"))),
    (AUTO_COMPACT_MAX, Values::Size),
    (AUTO_COMPACT_MIN, Values::Size),
    (AUTO_MERGE, OFF),
    (AUTOCOMMIT, Values::OneOf(&["true"])),
    (INSTANCE_CREDENTIALS, OFF),
    (MAX_RETRIES, Values::Count(Some("20"))),
    (
        MISSING_VECTORS,
        Values::OneOf(&["fail", "reviveRows", "dropFile"]),
    ),
    (OPTIMIZE_BATCH, Values::Size),
    (OPTIMIZE_MAX, Values::Size),
    (OPTIMIZE_MIN, Values::Size),
    (OPTIMIZE_WRITE, Values::Override(&["true", "false"])),
    (OVERWRITE_MODE, Values::OneOf(&["STATIC", "DYNAMIC"])),
    (RETENTION_CHECK, Values::OneOf(&["true", "false"])),
    (TIME_ZONE, Values::Zone),
    (TXN_APP_ID, Values::Text),
    (TXN_AUTO_RESET, OFF),
    (TXN_VERSION, Values::Count(None)),
    (USER_METADATA, Values::Text),
    (ANSI, Values::OneOf(&["true", "false"])),
    (RECURSION_LEVELS, Values::Count(None)),
    (RECURSION_ROWS, Values::Count(None)),
    (
        "spark.sql.scripting.cursorEnabled",
        Values::OneOf(&["true"]),
    ),
    ("spark.sql.scripting.enabled", Values::OneOf(&["true"])),
    (
        "spark.sql.scripting.continueHandlerEnabled",
        Values::OneOf(&["true"]),
    ),
    (
        "spark.sql.ansi.doubleQuotedIdentifiers",
        Values::OneOf(&["false"]),
    ),
    ("spark.sql.caseSensitive", Values::OneOf(&["false"])),
    (
        "spark.sql.decimalOperations.allowPrecisionLoss",
        Values::OneOf(&["true"]),
    ),
    ("spark.sql.crossJoin.enabled", Values::OneOf(&["true"])),
    (
        "spark.sql.files.ignoreCorruptFiles",
        Values::OneOf(&["false"]),
    ),
    (
        "spark.sql.files.ignoreMissingFiles",
        Values::OneOf(&["false"]),
    ),
    ("spark.sql.parquet.datetimeRebaseModeInRead", CORRECTED),
    ("spark.sql.parquet.datetimeRebaseModeInWrite", CORRECTED),
    ("spark.sql.parquet.int96RebaseModeInRead", CORRECTED),
    ("spark.sql.parquet.int96RebaseModeInWrite", CORRECTED),
    ("spark.sql.parquet.mergeSchema", Values::OneOf(&["true"])),
    ("spark.sql.sources.default", Values::OneOf(&["delta"])),
    (
        "spark.sql.streaming.schemaInference",
        Values::OneOf(&["true"]),
    ),
    ("spark.sql.variable.substitute", Values::OneOf(&["true"])),
    ("spark.sql.groupByOrdinal", Values::OneOf(&["true"])),
    ("spark.sql.mapKeyDedupPolicy", Values::OneOf(&["EXCEPTION"])),
    ("spark.sql.orderByOrdinal", Values::OneOf(&["true"])),
    (
        "spark.sql.parser.escapedStringLiterals",
        Values::OneOf(&["false"]),
    ),
    ("spark.sql.storeAssignmentPolicy", Values::OneOf(&["ANSI"])),
    ("spark.sql.timestampType", Values::OneOf(&["TIMESTAMP_LTZ"])),
    ("spark.sql.legacy.timeParserPolicy", CORRECTED),
    (
        "spark.databricks.delta.replaceWhere.constraintCheck.enabled",
        Values::OneOf(&["true"]),
    ),
];

/// What setting a key achieves.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    /// A Spark or Delta setting that is accepted but has no effect in Alluvium.
    None,
    /// Not a setting but a user's variable, which only `${key}` reads.
    Variable,
}

#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    /// The job's parameters as its caller gave them. They take precedence over `widgets`.
    pub given: BTreeMap<String, String>,
    /// The default of each widget.
    pub widgets: BTreeMap<String, String>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(
                self.iter()
                    .map(|(key, value)| (key, stores::shown(key, value))),
            )
            .finish()
    }
}

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<Effect> {
        let (key, value) = match spark_key(key) {
            own if own == key => (key, value),
            other => (other, value.trim_matches('\'')),
        };
        let effect = check(key, value)?;
        self.values.insert(key.to_owned(), value.to_owned());
        Ok(effect)
    }

    /// The value to substitute for `${key}`. Fails if the key is unset or holds a store's secret.
    pub fn variable(&self, key: &str) -> Result<&str, Error> {
        let is_secret = |value| {
            stores::is_secret(key)
                || (stores::is_setting(key) && stores::shown(key, value) != value)
        };
        if let Some(value) = self.parameter(key) {
            return Ok(value);
        }
        match self.get(key) {
            None => Err(alluvium_sql::errors::unset_variable(key)),
            Some(value) if is_secret(value) => Err(err!(
                UNRESOLVED_VARIABLE,
                "{key} holds a store's secret, so it cannot be used as a variable"
            )),
            Some(value) => Ok(value),
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.given
            .get(name)
            .or_else(|| self.widgets.get(name))
            .map(String::as_str)
    }

    pub fn reset(&mut self, key: &str) {
        self.values.remove(spark_key(key));
    }

    /// The value that was set, or else the default.
    pub fn get(&self, key: &str) -> Option<&str> {
        let key = spark_key(key);
        let default = || match known(key)? {
            Values::OneOf(values) => Some(values[0]),
            Values::Count(default) => default,
            Values::Zone => Some(DEFAULT_TIME_ZONE),
            Values::Override(_) | Values::Size | Values::Text => None,
        };
        self.values.get(key).map(String::as_str).or_else(default)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)
            .map(|value| !value.eq_ignore_ascii_case("false"))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    pub fn count(&self, key: &str) -> Option<i64> {
        self.get(key)?.parse().ok()
    }

    pub fn size(&self, key: &str) -> Option<u64> {
        parse_size(self.get(key)?)
    }

    /// The settings that were set explicitly, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.values.iter()).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn store_options(&self) -> StoreOptions {
        StoreOptions::new(self.iter(), self.is_on(INSTANCE_CREDENTIALS))
    }

    pub fn time_zone(&self) -> &str {
        self.get(TIME_ZONE).unwrap_or(DEFAULT_TIME_ZONE)
    }

    pub fn overwrites_partitions_dynamically(&self) -> bool {
        (self.get(OVERWRITE_MODE)).is_some_and(|mode| mode.eq_ignore_ascii_case("dynamic"))
    }

    /// The default `delta.*` properties of new tables, from the settings that start with
    /// `spark.databricks.delta.properties.defaults.`.
    pub fn property_defaults(&self) -> impl Iterator<Item = (String, String)> {
        self.iter().filter_map(|(key, value)| {
            let property = key.strip_prefix(PROPERTY_DEFAULTS)?;
            Some((format!("delta.{property}"), value.to_owned()))
        })
    }
}

/// Maps a Databricks SQL alias, such as `ansi_mode`, to its Spark key. Any other key is unchanged.
pub fn spark_key(key: &str) -> &str {
    match key.to_ascii_lowercase().as_str() {
        "autocommit" => AUTOCOMMIT,
        "timezone" => TIME_ZONE,
        "ansi_mode" => ANSI,
        "legacy_time_parser_policy" => "spark.sql.legacy.timeParserPolicy",
        _ => key,
    }
}

fn known(key: &str) -> Option<Values> {
    KNOWN
        .iter()
        .find(|(known, _)| *known == key)
        .map(|(_, values)| *values)
}

fn check(key: &str, value: &str) -> Result<Effect> {
    let expected = match known(key) {
        None => return check_unknown(key),
        Some(Values::OneOf(values) | Values::Override(values))
            if !values.iter().any(|known| known.eq_ignore_ascii_case(value)) =>
        {
            values.join(" or ")
        }
        Some(Values::Count(_)) if !value.parse().is_ok_and(|count: i64| count >= 0) => {
            "a whole number from 0 up".to_owned()
        }
        Some(Values::Size) if parse_size(value).is_none() => {
            "a size such as 104857600 or 100mb".to_owned()
        }
        Some(Values::Zone) => {
            return alluvium_spark::parse_time_zone(value).map(|_| Effect::Honoured);
        }
        Some(_) => return Ok(Effect::Honoured),
    };
    bail!(
        INVALID_CONF_VALUE,
        "{key} cannot be {value}; Alluvium supports {expected}"
    )
}

fn check_unknown(key: &str) -> Result<Effect> {
    if let Some((known, _)) = KNOWN
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(key))
    {
        bail!(
            SQL_CONF_NOT_FOUND,
            "there is no setting {key}; did you mean {known}?"
        )
    } else if stores::is_setting(key) {
        stores::check_setting(key).map(|()| Effect::Honoured)
    } else if [PROPERTY_DEFAULTS, HOST_PREFIX, stores::SECRET_PREFIX]
        .iter()
        .any(|prefix| key.starts_with(prefix))
    {
        Ok(Effect::Honoured)
    } else {
        unknown::effect_of(key)
    }
}
