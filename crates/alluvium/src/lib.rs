//! Delta Lake for DataFusion.
//!
//! [`install`] adds Delta tables to an existing [`SessionContext`]. After it, plain `ctx.sql` and
//! DataFrames read and change them with DataFusion's meaning of SQL, and
//! [`DeltaSessionExt::delta_sql`] runs Spark's dialect with Spark's meaning. [`DeltaTable`]
//! does the same through methods.
//!
//! ```
//! use alluvium::datafusion::prelude::SessionContext;
//! use alluvium::{DeltaSessionExt, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let ctx = SessionContext::new();
//! alluvium::install(&ctx, Options::new().with_warehouse(folder.path()))?;
//!
//! ctx.delta_sql("CREATE TABLE t AS SELECT * FROM range(10)").await?;
//! // DataFusion's own DML acts when its DataFrame is executed.
//! ctx.sql("DELETE FROM t WHERE id >= 3").await?.collect().await?;
//!
//! assert_eq!(ctx.table("t").await?.count().await?, 3);
//! assert_eq!(ctx.delta_sql("SELECT * FROM t VERSION AS OF 0").await?.count().await?, 10);
//! # Ok(())
//! # }
//! ```
//!
//! [`SessionContext`]: datafusion::prelude::SessionContext

#![warn(missing_docs)]

mod agenda;
mod builder;
#[cfg(feature = "cluster")]
pub mod cluster;
mod context_ext;
pub mod delta_table;
mod describe;
mod dispatch;
mod error;
mod errors;
#[doc(hidden)]
pub mod front_end;
mod host;
mod install;
#[doc(hidden)]
pub mod rehearsal;
pub mod stream;
mod wiring;
mod words;

pub use alluvium_error::{Class as ErrorClass, Kind as ErrorKind};
pub use arrow;
pub use builder::SessionBuilder;
pub use context_ext::{DeltaSessionExt, split_script};
pub use datafusion;
#[doc(inline)]
pub use delta_table::DeltaTable;
pub use describe::Description;
pub use error::{conflicting_version, error_class, error_message};
pub use futures;
pub use install::{Options, install};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
