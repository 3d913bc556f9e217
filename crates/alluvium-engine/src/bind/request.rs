//! What a caller gives beside a statement's text.

use std::sync::Arc;

use alluvium_spark::Parameters;
use alluvium_warehouse::CurrentSchema;
use alluvium_warehouse::settings::Settings;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

/// The name under which a statement reads [`Request::rows`].
pub const GIVEN_ROWS: &str = "given rows";

#[derive(Clone, Default)]
pub struct Request {
    pub parameters: Parameters,
    pub rows: Option<LogicalPlan>,
    /// For this statement alone.
    pub settings: Vec<(&'static str, String)>,
    /// In place of the one that `USE` chose.
    pub current: Option<CurrentSchema>,
}

impl Request {
    /// The session's `settings`, and over them the request's.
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
