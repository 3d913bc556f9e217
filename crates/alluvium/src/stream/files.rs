//! Reading the files that are new to a table.

use alluvium_files::{FileList, ListedFile, ReadOptions};
use alluvium_log::{StructType, encode_path};
use alluvium_spark::Relation;
use alluvium_sql::FileFormat;
use arrow::datatypes::{Field, Fields};
use datafusion::error::Result;

use crate::bind::{Context, files};
use crate::warehouse::{folder_url, folders};

/// The files at a path. There may be none.
pub(crate) async fn list(context: &Context<'_>, path: &str) -> Result<FileList> {
    FileList::of_path(path, &|path| {
        context.session.warehouse.location(&folder_url(path)?)
    })
    .await
}

/// Gives each file of `list` the name under which a ledger has it, however its path was spelled.
pub(crate) fn ledger_names(list: &FileList) -> impl Fn(&ListedFile) -> String + use<> {
    let folder = folders::real_url(list.folder.url());
    move |file| format!("{folder}{}", encode_path(&file.name))
}

/// The files' rows, in which the columns of `known` have its types. The few files of one load may
/// suggest others, and a cast could then change values.
pub(crate) async fn open(
    context: &Context<'_>,
    name: String,
    list: FileList,
    options: impl Fn() -> Result<ReadOptions>,
    known: &StructType,
) -> Result<Relation> {
    let mut stated = options()?;
    if list.files.is_empty() && stated.schema.is_none() {
        stated.schema = Some(known.to_arrow().fields().clone());
    }
    let is_inferred = stated.schema.is_none() && stated.format != FileFormat::Parquet;
    let inferred = files::open(context, name.clone(), list.clone(), stated).await?;
    let found = shown_fields(&inferred);
    let settle = |field: &Field| match known.field(field.name()) {
        // A nested column may bring new fields, and text is cast without loss or not at all.
        Some(known)
            if !field.data_type().is_nested()
                && (known.data_type == alluvium_log::DataType::String
                    || !field.data_type().is_string()) =>
        {
            field.clone().with_data_type(known.data_type.to_arrow())
        }
        _ => field.clone(),
    };
    let settled: Fields = found.iter().map(|field| settle(field)).collect();
    let is_lossless = |(found, settled): (&std::sync::Arc<Field>, &std::sync::Arc<Field>)| {
        found == settled
            || (!settled.data_type().is_string()
                && alluvium_spark::can_widen(found.data_type(), settled.data_type()))
    };
    if !is_inferred || found.iter().zip(settled.iter()).all(is_lossless) {
        return Ok(inferred);
    }
    let mut declared = options()?;
    declared.schema = Some(settled);
    files::open(context, name, list, declared).await
}

pub(crate) fn shown_fields(relation: &Relation) -> Fields {
    relation
        .plan
        .schema()
        .fields()
        .iter()
        .filter(|field| !relation.hidden.contains(field.name()))
        .cloned()
        .collect()
}
