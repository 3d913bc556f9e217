//! DataFusion's own functions, which need not mean what their namesakes in Spark do.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

pub(crate) static SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);
pub(crate) static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(SessionStateDefaults::default_aggregate_functions);
pub(crate) static WINDOWS: LazyLock<Vec<Arc<WindowUDF>>> =
    LazyLock::new(SessionStateDefaults::default_window_functions);
