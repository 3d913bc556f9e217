//! The memory pool and the spill files of a session that Alluvium builds itself.

mod files;
mod pool;
#[cfg(test)]
pub(crate) mod testing;

pub(crate) use files::AnonymousFile;
pub use files::AnonymousFiles;
pub use pool::{SharingPool, default_limit};
