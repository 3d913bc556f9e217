//! Recognising a full disk. A statement that frees space must then delete before it writes
//! anything.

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
