//! What the engine asks of the crates above it: further names, and the hooks around each commit.

use alluvium_pipelines::{KafkaClients, read_kafka};
use std::sync::Arc;

use alluvium_commands::{inspect, layout, maintain};
use alluvium_engine::Work;
use alluvium_engine::bind::{Context, OuterNames, Resolver};
use alluvium_engine::command::CommitHooks;
use alluvium_pipelines::GuardPipelines;
use alluvium_sql::{TableName, ast};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;

use crate::host;

pub(crate) fn extend_engine(config: &mut SessionConfig) {
    config.set_extension(Arc::new(OuterNames(Box::new(Names))));
    config.set_extension(Arc::<KafkaClients>::default());
    config.set_extension(Arc::new(CommitHooks(vec![
        Box::new(GuardPipelines),
        Box::new(maintain::KeepManifests),
        Box::new(layout::AutoCompaction),
    ])));
}

struct Names;

impl Resolver for Names {
    fn report<'a>(
        &self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
    ) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            match args.filter(|_| name.to_string().eq_ignore_ascii_case("read_kafka")) {
                Some(args) => read_kafka(context, args).await.map(Some),
                None => inspect::relation(context, name, args).await,
            }
        })
    }

    fn host_table<'a>(
        &self,
        state: &'a SessionState,
        name: TableReference,
    ) -> Work<'a, Option<Arc<dyn TableProvider>>> {
        Box::pin(host::own_table(state, name))
    }
}
