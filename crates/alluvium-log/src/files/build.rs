//! Lays out add actions as columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, MapBuilder, MapFieldNames, StringArray, StringBuilder,
    StringViewBuilder, StructArray,
};
use arrow::buffer::NullBuffer;

use super::layout;
use crate::{Add, Tags};

/// The columns of [`layout::ADD`].
pub(super) fn columns(adds: &[Add]) -> StructArray {
    let longs =
        |get: fn(&Add) -> Option<i64>| Arc::new(adds.iter().map(get).collect::<Int64Array>());
    let columns: Vec<ArrayRef> = vec![
        views(adds.iter().map(|add| Some(add.path.as_str()))),
        maps(adds.iter().map(|add| Some(&add.partition_values))),
        longs(|add| Some(add.size)),
        longs(|add| Some(add.modification_time)),
        views(adds.iter().map(|add| add.stats.as_deref())),
        maps(adds.iter().map(|add| add.tags.as_ref())),
        deletion_vectors(adds),
        longs(|add| add.base_row_id),
        longs(|add| add.default_row_commit_version),
        Arc::new(
            adds.iter()
                .map(|add| add.clustering_provider.as_deref())
                .collect::<StringArray>(),
        ),
    ];
    StructArray::new(layout::ADD.clone(), columns, None)
}

fn views<'a>(texts: impl ExactSizeIterator<Item = Option<&'a str>> + Clone) -> ArrayRef {
    // The default block is far too large for the few files of a typical commit.
    const LARGEST_BLOCK: usize = 1 << 21;
    let bytes: usize = texts.clone().flatten().map(str::len).sum();
    let block = bytes.clamp(1, LARGEST_BLOCK) as u32;
    let mut builder = StringViewBuilder::with_capacity(texts.len()).with_fixed_block_size(block);
    builder.extend(texts);
    Arc::new(builder.finish())
}

fn maps<'a>(maps: impl ExactSizeIterator<Item = Option<&'a Tags>>) -> ArrayRef {
    let names = MapFieldNames {
        entry: "key_value".into(),
        key: "key".into(),
        value: "value".into(),
    };
    let strings = || StringBuilder::with_capacity(0, 0);
    let mut builder = MapBuilder::with_capacity(Some(names), strings(), strings(), maps.len());
    for map in maps {
        for (key, value) in map.into_iter().flatten() {
            builder.keys().append_value(key);
            builder.values().append_option(value.as_deref());
        }
        builder.append(map.is_some()).expect("each key has a value");
    }
    Arc::new(builder.finish())
}

fn deletion_vectors(adds: &[Add]) -> ArrayRef {
    let vectors = || adds.iter().map(|add| add.deletion_vector.as_ref());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(
            vectors()
                .map(|vector| Some(&vector?.storage_type))
                .collect::<StringArray>(),
        ),
        Arc::new(
            vectors()
                .map(|vector| Some(&vector?.path_or_inline_dv))
                .collect::<StringArray>(),
        ),
        Arc::new(
            vectors()
                .map(|vector| vector?.offset)
                .collect::<Int32Array>(),
        ),
        Arc::new(
            vectors()
                .map(|vector| Some(vector?.size_in_bytes))
                .collect::<Int32Array>(),
        ),
        Arc::new(
            vectors()
                .map(|vector| Some(vector?.cardinality))
                .collect::<Int64Array>(),
        ),
    ];
    let present: NullBuffer = vectors().map(|vector| vector.is_some()).collect();
    Arc::new(StructArray::new(
        layout::deletion_vector(),
        columns,
        Some(present),
    ))
}
