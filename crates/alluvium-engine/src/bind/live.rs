//! The schema `live` of Delta Live Tables, which stands for a pipeline's own.

use alluvium_catalog::Namespace;
use alluvium_error::Kind;
use alluvium_sql::TableName;
use datafusion::error::Result;

use super::Context;

const LIVE: &str = "live";

/// `live.name` as `name`. Any other name stays as it is.
pub fn without_live(name: &TableName) -> TableName {
    match name.0.as_slice() {
        [schema, table] if schema.eq_ignore_ascii_case(LIVE) => TableName(vec![table.clone()]),
        _ => name.clone(),
    }
}

impl Context<'_> {
    /// Whether one of `names` is in `live`, and no schema is called so. A definition stores the
    /// answer, so that a schema that is created later does not change what it reads.
    pub async fn uses_live(&self, names: &[TableName]) -> Result<bool> {
        if names.iter().all(|name| without_live(name) == *name) {
            return Ok(false);
        }
        let schema = Namespace::schema(&self.current.catalog, LIVE);
        match self.session.warehouse.catalog()?.namespace(&schema).await {
            Err(error) if error.class().kind() == Kind::NotFound => Ok(true),
            notes => Ok(notes.map(|_| false)?),
        }
    }
}
