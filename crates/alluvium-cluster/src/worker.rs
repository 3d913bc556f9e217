//! The worker service that `alluvium worker` runs.

use std::future::ready;
use std::sync::Arc;

use alluvium_engine::errors;
use alluvium_engine::plan::guards;
use alluvium_exec::SessionStores;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
pub use datafusion_distributed::Worker;
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};

use crate::codec::{Codec, Envelope};
use crate::link::Links;
use crate::{Cluster, portable, settings};

/// The header in which every request names its [`VERSION`].
pub const VERSION_HEADER: &str = "alluvium-version";
/// Alluvium's version. Coordinator and workers must agree on it, as the plan encoding is not
/// stable.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The largest flow-control window of HTTP/2, used for whole connections. With a smaller one,
/// unread streams could fill the window and stall the stream that their reader is waiting for.
pub const MAX_WINDOW: u32 = u32::MAX >> 1;

/// A worker that uses the stores and the memory pool of `host`. `peers` has the token, TLS and
/// timeout settings for its connections to other workers.
pub fn new(host: &SessionContext, peers: &Cluster) -> Result<Worker> {
    let (own, links) = (host.copied_config(), Links::new(peers)?);
    let stores: Arc<SessionStores> = own.get_extension().ok_or_else(errors::not_installed)?;
    let session = move |mut query: WorkerQueryContext| -> Result<SessionState> {
        let config = query.builder.config().get_or_insert_default();
        config.options_mut().execution = own.options().execution.clone();
        settings::apply(&query.headers, config.options_mut())?;
        config.set_extension(Arc::clone(&stores));
        let task = config.get_extension::<DistributedTaskContext>();
        let task = task.map_or(0, |task| task.task_index);
        config.set_distributed_user_codec(Envelope(Codec { task }));
        config.set_distributed_channel_resolver(links.clone());
        config.set_distributed_worker_plan_rewrite_handler(admit);
        Ok(query.builder.build())
    };
    let worker = Worker::from_session_builder(move |query| ready(session(query)));
    Ok(worker
        .with_runtime_env(host.runtime_env())
        .with_version(VERSION))
}

/// Checks a received plan, and adds the guards. Unknown nodes are refused, since DataFusion's own
/// file readers and writers would bypass the allowed paths.
fn admit(event: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
    portable::check_nodes(&event.plan)?;
    guards::size_batches(guards::bound_memory(event.plan)?).map(WorkerPlanRewriteEventResponse::new)
}
