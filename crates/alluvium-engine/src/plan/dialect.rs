//! The mark on the options of a statement from `delta_sql`.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

/// It is kept among the options, since an optimizer rule sees nothing else of a session.
#[derive(Debug)]
pub struct SparkDialect;

impl SparkDialect {
    pub fn enable(options: &mut ConfigOptions) {
        options.extensions.insert(Self);
        // That rule mixes up columns when it moves a struct's field below an alias.
        options.optimizer.enable_leaf_expression_pushdown = false;
    }

    pub fn is_enabled(options: &ConfigOptions) -> bool {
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

/// The state in which one statement of Spark's dialect is planned and run.
pub fn spark_state(ctx: &SessionContext) -> SessionState {
    let mut state = ctx.state();
    SparkDialect::enable(state.config_mut().options_mut());
    state
}
