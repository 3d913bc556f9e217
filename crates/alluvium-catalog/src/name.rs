//! Three-part names.

use std::fmt;

pub const DEFAULT_CATALOG: &str = "main";
pub const DEFAULT_SCHEMA: &str = "default";

/// Kept in lower case, since names ignore case. Any text is safe: names never reach a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct QualifiedName {
    pub catalog: String,
    pub schema: String,
    pub table: String,
}

impl QualifiedName {
    pub fn new(catalog: &str, schema: &str, table: &str) -> Self {
        Self {
            catalog: catalog.to_lowercase(),
            schema: schema.to_lowercase(),
            table: table.to_lowercase(),
        }
    }
}

impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.catalog, &self.schema, &self.table].map(|part| {
            if !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                part.clone()
            } else {
                format!("`{}`", part.replace('`', "``"))
            }
        });
        f.write_str(&parts.join("."))
    }
}
