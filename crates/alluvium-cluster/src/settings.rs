//! Sending a session's DataFusion options to workers in a request header. Spark's settings are not
//! sent, as binding has already applied them to the plan.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use alluvium_warehouse::settings::HOST_PREFIX;
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::errors::garbled;

const HEADER: &str = "alluvium-options";
/// Options that are not sent, as each worker derives them from its own cores and memory.
const LOCAL: [&str; 3] = [
    "datafusion.execution.planning_concurrency",
    "datafusion.execution.sort_spill_reservation_bytes",
    "datafusion.execution.target_partitions",
];

pub(crate) fn to_headers(options: &ConfigOptions) -> Result<HeaderMap> {
    static DEFAULTS: LazyLock<HashSet<(String, String)>> =
        LazyLock::new(|| entries(&ConfigOptions::new()).collect());
    let changed: BTreeMap<_, _> = entries(options)
        .filter(|entry| !DEFAULTS.contains(entry))
        .collect();
    let text = BASE64_STANDARD.encode(serde_json::to_vec(&changed).map_err(garbled)?);
    let mut headers = HeaderMap::new();
    headers.insert(HEADER, HeaderValue::try_from(text).map_err(garbled)?);
    Ok(headers)
}

pub(crate) fn apply(headers: &HeaderMap, options: &mut ConfigOptions) -> Result<()> {
    let Some(text) = headers.get(HEADER) else {
        return Ok(());
    };
    let json = BASE64_STANDARD.decode(text).map_err(garbled)?;
    let changed: BTreeMap<String, String> = serde_json::from_slice(&json).map_err(garbled)?;
    changed
        .iter()
        .try_for_each(|(key, value)| options.set(key, value))
}

fn entries(options: &ConfigOptions) -> impl Iterator<Item = (String, String)> + use<> {
    let entries = options.entries().into_iter();
    entries
        .filter(|entry| entry.key.starts_with(HOST_PREFIX) && !LOCAL.contains(&entry.key.as_str()))
        .filter_map(|entry| Some((entry.key, entry.value?)))
}
