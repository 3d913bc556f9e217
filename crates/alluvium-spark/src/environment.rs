//! What a statement's meaning depends on, besides its text and its tables.

use crate::Timings;
use std::collections::HashMap;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;

use crate::collation::Collation;
use crate::probe::TypeProbe;
use crate::time_zone::Tz;

/// The session as one statement sees it.
#[derive(Debug, Clone)]
pub struct Environment {
    pub time_zone: Tz,
    /// The statement's start, which `current_timestamp()` gives in every row.
    pub now: DateTime<Utc>,
    pub catalog: String,
    pub schema: String,
    pub user: String,
    pub parameters: Parameters,
    /// Whether ANSI mode is off, so that bad casts and indexes give null and integers wrap around.
    pub is_legacy: bool,
    /// The collation of string literals and of casts to STRING, if a view names one.
    pub collation: Option<Collation>,
    pub recursion: RecursionLimits,
    pub timings: Timings,
}

/// How far a recursive common table expression may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub struct RecursionLimits {
    pub levels: usize,
    pub rows: usize,
}

impl Default for RecursionLimits {
    fn default() -> Self {
        Self {
            levels: 100,
            rows: 1_000_000,
        }
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            time_zone: Tz::UTC,
            now: Utc::now(),
            catalog: "main".into(),
            schema: "default".into(),
            user: String::new(),
            parameters: Parameters::default(),
            is_legacy: false,
            collation: None,
            recursion: RecursionLimits::default(),
            timings: Timings::default(),
        }
    }
}

/// The values of `:name` and `?` markers.
#[derive(Debug, Clone, Default)]
pub struct Parameters {
    pub named: HashMap<String, ScalarValue>,
    pub positional: Vec<ScalarValue>,
    /// By marker, for a statement that is only described.
    pub probes: HashMap<String, TypeProbe>,
    /// Expressions of DataFusion's own, which a built statement calls by name, like functions. Their
    /// placeholders `$1`, `$2` and so on are the arguments.
    pub templates: HashMap<String, datafusion::logical_expr::Expr>,
}
