//! The properties that a statement gives a new table.

use alluvium_error::bail;
use alluvium_log::canonical_property_key;
use datafusion::error::Result;

use crate::bind::Context;

/// The `delta.*` properties that the session gives new tables.
pub fn session_properties(context: &Context) -> impl Iterator<Item = (String, String)> {
    context
        .settings
        .property_defaults()
        .map(|(key, value)| (canonical_property_key(&key), value))
}

/// Refuses the property keys that Spark reserves: it treats them as clauses, such as `LOCATION`, or
/// rejects them.
pub fn check_no_reserved_property(entries: &[(String, String)]) -> Result<()> {
    const RESERVED: [&str; 5] = ["comment", "external", "location", "owner", "provider"];
    match entries
        .iter()
        .find(|(key, _)| RESERVED.contains(&key.as_str()))
    {
        Some((key, _)) => bail!(
            UNSUPPORTED_FEATURE,
            "{key} is reserved, and cannot be a table property"
        ),
        None => Ok(()),
    }
}
