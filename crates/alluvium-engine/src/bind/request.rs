//! What a caller supplies along with a statement: parameters, input rows and overrides.

use std::sync::Arc;

use alluvium_log::Snapshot;
use alluvium_spark::Parameters;
use alluvium_warehouse::CurrentSchema;
use alluvium_warehouse::settings::Settings;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::variables::Frame;

/// The name under which a statement reads [`Request::rows`].
pub const GIVEN_ROWS: &str = "given rows";

#[derive(Clone, Default)]
pub struct Request {
    pub parameters: Parameters,
    /// Input rows, such as a DataFrame to write. The statement reads them as [`GIVEN_ROWS`].
    pub rows: Option<LogicalPlan>,
    /// The version at which the statement sees one table. It is then not run again after a conflict.
    pub base: Option<Arc<Snapshot>>,
    /// Settings that apply to this statement only.
    pub settings: Vec<(&'static str, String)>,
    /// Overrides the session's current schema for this statement.
    pub current: Option<CurrentSchema>,
    /// The variables of the blocks around the statement, the innermost last.
    pub locals: Vec<Arc<Frame>>,
    /// The number of procedures and `EXECUTE IMMEDIATE` statements that it runs inside.
    pub depth: usize,
}

impl Request {
    /// Whether the statement is the caller's own, and no part of a block or an `EXECUTE IMMEDIATE`.
    pub(crate) fn is_outermost(&self) -> bool {
        self.locals.is_empty() && self.depth == 0
    }

    /// The session's `settings`, overridden by the request's.
    pub fn over(&self, mut settings: Arc<Settings>) -> Result<Arc<Settings>> {
        for (key, value) in &self.settings {
            Arc::make_mut(&mut settings).set(key, value)?;
        }
        Ok(settings)
    }
}

impl From<ParamValues> for Request {
    fn from(params: ParamValues) -> Self {
        let mut request = Self::default();
        match params {
            ParamValues::List(values) => {
                let values = values.into_iter().map(|param| param.value);
                request.parameters.positional = values.collect();
            }
            ParamValues::Map(values) => {
                let named = values.into_iter().map(|(name, param)| (name, param.value));
                request.parameters.named = named.collect();
            }
        }
        request
    }
}
