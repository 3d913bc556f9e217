//! Binding `CREATE TABLE` to a table definition and, for `AS SELECT`, its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_exec::external;
use alluvium_log::{StructType, TableDefinition, TableDescriptor, canonical_property_key};
use alluvium_spark::{StructMatch, output_partitions_hint};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{CreateTable, Query};
use crate::bind::{Context, LoadedRelations};
use crate::command::properties::check_not_reserved;
use crate::error::Error;
use crate::table::{Rules, check_distinct, nullable_schema, schema_of_columns};
use crate::warehouse::{TableId, folder_url};

const DELETION_VECTORS: &str = "delta.enableDeletionVectors";

pub(in crate::command) fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    sql: alluvium_sql::CreateTable,
) -> Result<CreateTable> {
    let id = TableId::parse(&sql.name)?;
    let location = sql.location.as_deref().map(folder_url).transpose()?;
    if let (TableId::Path(path), Some(location)) = (&id, &location)
        && path != location
    {
        return Err(Error::LocationMismatch(path.to_string(), location.to_string()).into());
    }

    let source = sql
        .query
        .as_ref()
        .map(|query| context.binder(relations).query(query));
    let source = source.transpose()?;
    let schema = match &source {
        Some(source) => schema_of_query(source)?,
        None => schema_of_columns(&sql.columns)?,
    };
    check_not_reserved(&sql.properties)?;
    let stated =
        (sql.properties.into_iter()).map(|(key, value)| (canonical_property_key(&key), value));
    let mut create = CreateTable {
        id,
        location,
        mode: sql.mode,
        stated: TableDefinition {
            schema,
            partition_columns: sql.partitioned_by,
            properties: stated.collect(),
            description: sql.comment,
        },
        default_properties: default_properties(context),
        query: None,
    };
    // Without columns, the statement can only adopt a table that is already there.
    if source.is_some() || !sql.columns.is_empty() {
        let rules = Rules::new(context, &Arc::new(create.define(None)?))?;
        if let (Some(source), Some(query)) = (source, &sql.query) {
            create.query = Some(Query {
                rows: rules.store_rows(source, StructMatch::ByPosition)?,
                files_per_partition: output_partitions_hint(query)?,
            });
        }
    }
    Ok(create)
}

fn default_properties(context: &Context) -> BTreeMap<String, String> {
    let mut properties = BTreeMap::from([(DELETION_VECTORS.to_owned(), "true".to_owned())]);
    let defaults = context.settings.property_defaults();
    properties.extend(defaults.map(|(key, value)| (canonical_property_key(&key), value)));
    properties
}

fn schema_of_query(source: &LogicalPlan) -> Result<StructType> {
    let schema = source.schema();
    check_distinct(schema.fields().iter().map(|field| field.name().as_str()))?;
    nullable_schema(schema.as_arrow())
}

impl CreateTable {
    pub(super) fn define(&self, replaced: Option<&TableDescriptor>) -> Result<TableDescriptor> {
        let mut definition = self.stated.clone();
        definition.properties = self.default_properties.clone();
        definition.properties.extend(self.stated.properties.clone());
        TableDescriptor::create(definition, replaced).map_err(external)
    }
}
