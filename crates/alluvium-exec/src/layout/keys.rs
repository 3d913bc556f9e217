//! Finds the values of clustering keys, which may be fields of structs, in a table's rows.

use std::sync::Arc;

use alluvium_log::{DataType, TableDescriptor};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use super::MAX_KEYS;
use crate::write::WriteSpec;

/// For each key, its column and then the struct fields to enter.
#[derive(Clone)]
pub(super) struct Keys(Vec<Vec<usize>>);

impl Keys {
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        let names = spec
            .clustering
            .as_ref()
            .map_or(&[][..], |clustering| &clustering.keys);
        let paths = names
            .iter()
            .map(|path| indexes(&spec.table, path))
            .collect::<Option<Vec<_>>>();
        let paths = paths.filter(|paths| (1..=MAX_KEYS).contains(&paths.len()));
        paths
            .map(Self)
            .ok_or_else(|| internal_datafusion_err!("{names:?} are not clustering keys"))
    }

    pub fn columns(&self) -> Vec<usize> {
        self.0.iter().map(|path| path[0]).collect()
    }

    /// The keys' values in whole rows.
    pub fn of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.below(self.0.iter().map(|path| rows.column(path[0])))
    }

    /// The keys' values, given the column of each.
    pub fn below<'a>(&self, columns: impl Iterator<Item = &'a ArrayRef>) -> Result<Vec<ArrayRef>> {
        let enter = |parent: ArrayRef, field: &usize| {
            let child = parent.as_struct().column(*field);
            let nulls = NullBuffer::union(parent.nulls(), child.nulls());
            Ok(make_array(
                child.to_data().into_builder().nulls(nulls).build()?,
            ))
        };
        self.0
            .iter()
            .zip(columns)
            .map(|(path, column)| path[1..].iter().try_fold(Arc::clone(column), enter))
            .collect()
    }
}

fn indexes(table: &TableDescriptor, path: &[String]) -> Option<Vec<usize>> {
    let mut fields = table.schema();
    let step = |name: &String| {
        let index = fields.index_of(name)?;
        if let DataType::Struct(inner) = &fields.fields[index].data_type {
            fields = inner;
        }
        Some(index)
    };
    path.iter().map(step).collect()
}
