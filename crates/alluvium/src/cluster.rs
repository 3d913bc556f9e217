//! Running statements on workers, which `alluvium worker` starts.
//!
//! ```no_run
//! use alluvium::Options;
//! use alluvium::cluster::Cluster;
//! use alluvium::datafusion::prelude::SessionContext;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::new(["10.0.0.1:50052", "10.0.0.2:50052"]).with_token("secret");
//! let options = Options::new().with_warehouse("s3://bucket/warehouse");
//! alluvium::install(&SessionContext::new(), options.with_cluster(cluster))?;
//! # Ok(())
//! # }
//! ```

#[doc(inline)]
pub use alluvium_cluster::Cluster;
