//! Finds the files that `REORG TABLE ... APPLY (PURGE)` must rewrite.

use alluvium_files::stored_columns;
use alluvium_log::{Add, CHANGE_TYPE, ColumnMappingMode, DataType, Snapshot, StructType};
use alluvium_spark::same_name;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

const CONCURRENT_FOOTERS: usize = 32;

/// The `files` that still store soft-deleted data: rows under a deletion vector, or dropped
/// columns. The latter are found by reading each Parquet footer.
pub(super) async fn files_to_purge(snapshot: &Snapshot, files: Vec<Add>) -> Result<Vec<Add>> {
    let table = snapshot.table();
    let hidden = [
        table.materialized_row_id_column(),
        table.materialized_row_commit_version_column(),
        Some(CHANGE_TYPE),
    ];
    let check = |file: Add| async move {
        if file.deletion_vector.is_some() {
            return Ok::<_, datafusion::error::DataFusionError>(Some(file));
        }
        let mut stored = stored_columns(snapshot.location().resolve(&file.path)?).await?;
        stored
            .fields
            .retain(|field| !hidden.contains(&Some(&field.name)));
        Ok(has_more(&stored, table.schema(), table.column_mapping()).then_some(file))
    };
    let checked: Vec<_> = stream::iter(files)
        .map(check)
        .buffered(CONCURRENT_FOOTERS)
        .try_collect()
        .await?;
    Ok(checked.into_iter().flatten().collect())
}

/// Whether the file schema `stored` has a field, at any depth, that the table's schema lacks.
fn has_more(stored: &StructType, shown: &StructType, mapping: ColumnMappingMode) -> bool {
    stored.fields.iter().any(|field| {
        let own = shown
            .fields
            .iter()
            .find(|own| same_name(own.physical_name(mapping), &field.name));
        own.is_none_or(|own| type_has_more(&field.data_type, &own.data_type, mapping))
    })
}

fn type_has_more(stored: &DataType, shown: &DataType, mapping: ColumnMappingMode) -> bool {
    match (stored, shown) {
        (DataType::Struct(stored), DataType::Struct(shown)) => has_more(stored, shown, mapping),
        (DataType::Array(stored), DataType::Array(shown)) => {
            type_has_more(&stored.element_type, &shown.element_type, mapping)
        }
        (DataType::Map(stored), DataType::Map(shown)) => {
            type_has_more(&stored.key_type, &shown.key_type, mapping)
                || type_has_more(&stored.value_type, &shown.value_type, mapping)
        }
        _ => false,
    }
}
