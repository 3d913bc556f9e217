//! Format versions of the records that pipelines store. `docs/pipelines.md` specifies them.

use datafusion::error::Result;
use serde::de::DeserializeOwned;

use crate::errors;

/// The original format version. Each stored record gives its version in its `format` field.
pub(crate) const FORMAT: u64 = 1;

/// The newest format version that can be read. A record is written with the oldest that has its
/// fields.
const NEWEST_FORMAT: u64 = 4;

/// The folder for pipeline state inside a table. The underscore hides it from VACUUM and from other
/// engines.
pub(crate) const OWN_FOLDER: &str = "_alluvium";

pub(crate) const OTHER_FOLDER: &str = "from here, the query's relative path leads elsewhere than it did; define the table again in the folder that it was refreshed from, or with an absolute path";

pub(crate) const NEWER_FORMAT: &str = "it has a newer format; upgrade Alluvium";

/// Parses a stored JSON record, and refuses a newer format. `what` names the record in errors.
pub(crate) fn decode<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    let unreadable = |cause: &dyn std::fmt::Display| errors::unreadable_state(what, cause);
    let record: serde_json::Value =
        serde_json::from_slice(text).map_err(|error| unreadable(&error))?;
    if record["format"].as_u64() > Some(NEWEST_FORMAT) {
        return Err(unreadable(&NEWER_FORMAT).into());
    }
    Ok(T::deserialize(record).map_err(|error| unreadable(&error))?)
}
