//! Where tables live: URLs, object stores, and the paths that the log holds.

mod durable;
mod location;
mod log_reads;
mod queue;

pub use self::durable::DurableLocalStore;
pub(crate) use self::durable::{Expendable, is_unsynced};
pub use self::location::{
    FileLocation, LocalStores, StoreRegistry, TableLocation, canonical_path, encode_path,
    is_absolute,
};

pub const LOG_FOLDER: &str = "_delta_log";
pub(crate) use queue::Turn;
