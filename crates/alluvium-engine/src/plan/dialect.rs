//! The marker that identifies a statement in Spark's dialect, such as one from `delta_sql`.

use std::any::Any;

use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigNonZeroUsize, ConfigOptions, ExtensionOptions,
};
use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

/// Marks a statement as being in Spark's dialect. It is a `ConfigOptions` extension, since
/// optimizer rules cannot see the rest of the session.
#[derive(Debug)]
pub struct SparkDialect;

impl SparkDialect {
    pub fn enable(options: &mut ConfigOptions) {
        options.extensions.insert(Self);
        // Leaf expression pushdown mixes up columns when it moves a struct field access below an
        // alias.
        options.optimizer.enable_leaf_expression_pushdown = false;
        spill_shuffles_by_batch(options);
    }

    pub(crate) fn is_enabled(options: &ConfigOptions) -> bool {
        options.extensions.get::<Self>().is_some()
    }
}

impl ConfigExtension for SparkDialect {
    const PREFIX: &'static str = "alluvium_dialect";
}

impl ExtensionOptions for SparkDialect {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(Self)
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("the dialect has no option {key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

/// Makes a shuffle that spills end its file after each batch.
///
/// Otherwise two of its inputs can each have a file open. The reader then waits at the first for a
/// batch that is in the second, while both inputs wait for the reader.
pub fn spill_shuffles_by_batch(options: &mut ConfigOptions) {
    if let Ok(least) = ConfigNonZeroUsize::try_new(1) {
        options.execution.max_spill_file_size_bytes = least;
    }
}

/// The state in which one statement of Spark's dialect is planned and run.
pub fn spark_state(ctx: &SessionContext) -> SessionState {
    let mut state = ctx.state();
    SparkDialect::enable(state.config_mut().options_mut());
    state
}
