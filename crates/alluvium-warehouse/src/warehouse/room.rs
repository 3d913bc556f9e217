//! Telling a full disk, on which the statements that make room must delete before they write.

use std::io::{self, ErrorKind};

use datafusion::error::DataFusionError;

pub fn is_out_of_space(error: &DataFusionError) -> bool {
    alluvium_error::causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| {
            matches!(
                cause.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded
            )
        })
}
