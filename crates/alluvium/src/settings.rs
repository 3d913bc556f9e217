//! Session settings under Spark's names: which are honoured, refused or without effect.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use datafusion::error::Result;

use crate::error::Error;

pub(crate) const TIME_ZONE: &str = "spark.sql.session.timeZone";
pub(crate) const DEFAULT_TIME_ZONE: &str = "UTC";
const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
const USER_METADATA: &str = "spark.databricks.delta.commitInfo.userMetadata";
const PROPERTY_DEFAULTS: &str = "spark.databricks.delta.properties.defaults.";

/// Settings that decide results, with the values that Alluvium implements, the default first.
/// Accepting another value would give an answer that the user did not ask for.
const CHOICES: &[(&str, &[&str])] = &[
    (OVERWRITE_MODE, &["STATIC", "DYNAMIC"]),
    ("spark.sql.ansi.enabled", &["true"]),
    ("spark.sql.ansi.doubleQuotedIdentifiers", &["false"]),
    ("spark.sql.caseSensitive", &["false"]),
    ("spark.sql.decimalOperations.allowPrecisionLoss", &["true"]),
    ("spark.sql.groupByOrdinal", &["true"]),
    ("spark.sql.mapKeyDedupPolicy", &["EXCEPTION"]),
    ("spark.sql.orderByOrdinal", &["true"]),
    ("spark.sql.parser.escapedStringLiterals", &["false"]),
    ("spark.sql.storeAssignmentPolicy", &["ANSI"]),
    ("spark.sql.timestampType", &["TIMESTAMP_LTZ"]),
    ("spark.sql.legacy.timeParserPolicy", &["CORRECTED"]),
    ("spark.databricks.delta.autoCompact.enabled", &["false"]),
    ("spark.databricks.delta.optimizeWrite.enabled", &["false"]),
    (
        "spark.databricks.delta.schema.autoMerge.enabled",
        &["false"],
    ),
    (
        "spark.databricks.delta.replaceWhere.constraintCheck.enabled",
        &["true"],
    ),
];

/// Families of settings that would change results or guarantees, and are not implemented.
const REFUSED_PREFIXES: &[&str] = &["spark.sql.legacy.", "spark.databricks.delta.write.txn"];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Honoured,
    /// A setting of Spark or Delta that means nothing here.
    None,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    values: BTreeMap<String, String>,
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

    /// `sql` with each `${key}` of a key that was set replaced by its value.
    pub fn substitute<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([^}]+)\}").expect("a valid pattern"));
        if self.values.is_empty() || !sql.contains("${") {
            return sql.into();
        }
        VARIABLE.replace_all(sql, |found: &Captures| {
            self.values
                .get(&found[1])
                .map_or(&found[0], String::as_str)
                .to_owned()
        })
    }

    pub fn reset(&mut self, key: &str) {
        self.values.remove(spark_key(key));
    }

    /// The value that was set, or else the default.
    pub fn get(&self, key: &str) -> Option<&str> {
        let key = spark_key(key);
        let default = || match key {
            TIME_ZONE => Some(DEFAULT_TIME_ZONE),
            _ => choices(key).map(|values| values[0]),
        };
        self.values.get(key).map(String::as_str).or_else(default)
    }

    /// The settings that were set, by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.values.iter()).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn time_zone(&self) -> &str {
        self.get(TIME_ZONE).unwrap_or(DEFAULT_TIME_ZONE)
    }

    pub fn overwrites_partitions_dynamically(&self) -> bool {
        (self.get(OVERWRITE_MODE)).is_some_and(|mode| mode.eq_ignore_ascii_case("dynamic"))
    }

    pub fn user_metadata(&self) -> Option<&str> {
        self.get(USER_METADATA)
    }

    /// The `delta.*` properties that new tables get unless they say otherwise.
    pub fn property_defaults(&self) -> impl Iterator<Item = (String, String)> {
        self.iter().filter_map(|(key, value)| {
            let property = key.strip_prefix(PROPERTY_DEFAULTS)?;
            Some((format!("delta.{property}"), value.to_owned()))
        })
    }
}

/// The key that one of Databricks SQL's own names stands for, or `key` itself.
fn spark_key(key: &str) -> &str {
    match key.to_ascii_lowercase().as_str() {
        "timezone" => TIME_ZONE,
        "ansi_mode" => "spark.sql.ansi.enabled",
        "legacy_time_parser_policy" => "spark.sql.legacy.timeParserPolicy",
        _ => key,
    }
}

fn choices(key: &str) -> Option<&'static [&'static str]> {
    let (_, values) = CHOICES.iter().find(|(known, _)| *known == key)?;
    Some(values)
}

fn check(key: &str, value: &str) -> Result<Effect> {
    let mut known = CHOICES
        .iter()
        .map(|(known, _)| *known)
        .chain([TIME_ZONE, USER_METADATA]);
    if let Some(known) = known.find(|known| *known != key && known.eq_ignore_ascii_case(key)) {
        return Err(Error::MiscasedSetting(key.to_owned(), known).into());
    }
    if let Some(values) = choices(key) {
        if !values.iter().any(|known| known.eq_ignore_ascii_case(value)) {
            return Err(Error::InvalidSetting {
                key: key.to_owned(),
                value: value.to_owned(),
                expected: values.join(" or "),
            }
            .into());
        }
    } else if key == TIME_ZONE {
        alluvium_spark::parse_time_zone(value)?;
    } else if REFUSED_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix))
    {
        return Err(Error::unsupported(format!("The setting {key}")));
    } else if key != USER_METADATA
        && !key.starts_with(PROPERTY_DEFAULTS)
        && (key.starts_with("spark.") || key.starts_with("delta."))
    {
        return Ok(Effect::None);
    }
    Ok(Effect::Honoured)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_value_leaves_the_old_one() {
        let mut settings = Settings::default();
        settings.set(OVERWRITE_MODE, "dynamic").unwrap();
        assert!(settings.set(OVERWRITE_MODE, "sometimes").is_err());
        assert!(settings.overwrites_partitions_dynamically());
        settings.reset(OVERWRITE_MODE);
        assert_eq!(settings.get(OVERWRITE_MODE), Some("STATIC"));
    }

    #[test]
    fn only_unknown_engine_settings_lack_effect() {
        let effect = |key| check(key, "8").unwrap();
        assert_eq!(effect("spark.sql.shuffle.partitions"), Effect::None);
        assert_eq!(effect("my.own.variable"), Effect::Honoured);
        assert!(check("spark.databricks.delta.write.txnVersion", "8").is_err());
    }
}
