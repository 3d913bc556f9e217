//! The files in `_delta_log`: their names, their listing, and the text of commits and checksums.

pub(crate) mod checksum;
pub(crate) mod json;
pub(crate) mod listing;
pub(crate) mod names;
pub(crate) mod sums;
pub(crate) mod tally;
