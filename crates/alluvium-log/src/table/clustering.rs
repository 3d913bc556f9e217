//! The clustering columns of a table. The `delta.clustering` domain records them by physical path
//! (PROTOCOL.md, "Writer Requirements for Clustered Table").

use alluvium_error::{Result, bail, err};
use serde_json::json;

use super::TableDescriptor;
use crate::{DataType, DomainMetadata, StructField, errors};

pub const CLUSTERING_DOMAIN: &str = "delta.clustering";
pub const MAX_CLUSTERING_COLUMNS: usize = 4;

impl TableDescriptor {
    /// Checks that the column at `path` can be a clustering or Z-order key: a primitive data column
    /// with statistics. Returns the field at each step of the path.
    pub fn layout_key(&self, path: &[String]) -> Result<Vec<&StructField>> {
        use DataType::{Array, Map, Struct, Variant, Void};
        let (fields, column) = (self.schema.along(path)?, path.join("."));
        let physical = self.physical_path(&fields);
        match fields.last().map(|field| &field.data_type) {
            _ if self
                .schema
                .index_of(&path[0])
                .is_some_and(|index| self.partition_columns.contains(&index)) =>
            {
                Err(err!(
                    DELTA_ZORDERING_ON_PARTITION_COLUMN,
                    "`{column}` is a partition column, so each file has one value of it already; \
                     order by other columns"
                ))
            }
            Some(other @ (Array(_) | Map(_) | Struct(_) | Variant | Void)) => Err(err!(
                DELTA_CLUSTERING_COLUMNS_DATATYPE_NOT_SUPPORTED,
                "files cannot be skipped by `{column}`, which is {other}; name a column or struct \
                 field of a simple type"
            )),
            _ if self
                .stats_columns
                .iter()
                .any(|stats| stats.physical_path == physical) =>
            {
                Ok(fields)
            }
            _ => Err(err!(
                DELTA_CLUSTERING_COLUMN_MISSING_STATS,
                "`{column}` has no statistics, so ordering by it would skip no file; list it in \
                 'delta.dataSkippingStatsColumns'"
            )),
        }
    }

    /// The action that makes `columns` the table's clustering keys.
    pub fn clustering(&self, columns: &[Vec<String>]) -> Result<DomainMetadata> {
        if columns.len() > MAX_CLUSTERING_COLUMNS {
            bail!(
                DELTA_CLUSTER_BY_INVALID_NUM_COLUMNS,
                "a table has at most {MAX_CLUSTERING_COLUMNS} clustering keys, not {}; keep those \
                 that queries filter by most",
                columns.len()
            );
        } else if !self.partition_columns.is_empty() {
            return Err(errors::clustering_with_partitions());
        }
        let mut paths = Vec::new();
        for column in columns {
            let path = self.physical_path(&self.layout_key(column)?);
            if paths.contains(&path) {
                return Err(errors::duplicate_column(column.join(".")));
            }
            paths.push(path);
        }
        Ok(DomainMetadata {
            domain: CLUSTERING_DOMAIN.to_owned(),
            configuration: json!({"clusteringColumns": paths, "domainName": CLUSTERING_DOMAIN})
                .to_string(),
            removed: false,
        })
    }

    fn physical_path(&self, fields: &[&StructField]) -> Vec<String> {
        fields
            .iter()
            .map(|field| field.physical_name(self.column_mapping).to_owned())
            .collect()
    }

    pub(crate) fn logical_path(&self, physical: &[String]) -> Option<Vec<String>> {
        let mut fields = self.schema.fields.as_slice();
        let step = |part: &String| {
            let field = fields
                .iter()
                .find(|field| part == field.physical_name(self.column_mapping))?;
            if let DataType::Struct(nested) = &field.data_type {
                fields = &nested.fields;
            }
            Some(field.name.clone())
        };
        physical.iter().map(step).collect()
    }
}
