//! The files of a clone: the source's own, or copies of them.
//!
//! A copy is named after what it is a copy of. So a later run knows what it need not copy again,
//! and never writes over a file that has other contents.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use alluvium_log::{
    Add, ColumnMappingMode, FileLocation, LOG_FOLDER, Snapshot, TableLocation, encode_path,
    partition_directory,
};
use alluvium_warehouse::folders;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use regex::Regex;
use tokio::io::AsyncWriteExt;
use twox_hash::XxHash3_128;
use uuid::Uuid;

use crate::maintain::without_row_ids;

const CONCURRENT_COPIES: usize = 16;

pub(super) fn fingerprint(text: &str) -> Uuid {
    uuid::Builder::from_custom_bytes(XxHash3_128::oneshot(text.as_bytes()).to_be_bytes())
        .into_uuid()
}

/// Whether a deep clone could have given a file this name.
pub(super) fn is_copy(name: &str) -> bool {
    static COPY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^(part-|deletion_vector_)[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f-]{21}\.(parquet|bin)$",
        )
        .expect("a valid pattern")
    });
    COPY.is_match(name)
}

/// The file as another table names it.
pub(super) fn borrowed(source: &Snapshot, mut file: Add) -> Result<Add> {
    let location = source.location();
    file.path = location.resolve(&file.path)?.url.into();
    file.deletion_vector = file
        .deletion_vector
        .map(|vector| vector.absolute(location))
        .transpose()?;
    Ok(without_row_ids(file))
}

/// Each source by the name of its copy, with its size if it is a data file.
#[derive(Default)]
pub(super) struct Copies(HashMap<String, (FileLocation, Option<u64>)>);

impl Copies {
    /// The file as the clone will have it.
    pub fn plan(&mut self, source: &Snapshot, mut file: Add) -> Result<Add> {
        let (table, from) = (source.table(), source.location().resolve(&file.path)?);
        let mut name = format!(
            "part-{}.parquet",
            fingerprint(&format!(
                "{} {} {}",
                from.url, file.size, file.modification_time
            ))
        );
        if table.column_mapping() == ColumnMappingMode::None
            && !table.partition_columns().is_empty()
        {
            name = format!(
                "{}/{name}",
                partition_directory(
                    &table.metadata().partition_columns,
                    &table.partition_texts(&file)
                )
            );
        }
        file.path = encode_path(&name);
        self.0.insert(name, (from, Some(file.size.unsigned_abs())));
        if let Some(vector) = &mut file.deletion_vector
            && let Some(from) = vector.file(source.location())?
        {
            let name = format!("deletion_vector_{}.bin", fingerprint(from.url.as_str()));
            *vector = vector
                .copied(&name)
                .ok_or_else(|| internal_datafusion_err!("{name} cannot hold deletion vectors"))?;
            self.0.insert(name, (from, None));
        }
        Ok(without_row_ids(file))
    }

    /// Makes the copies that are not there yet. Returns the number and size of those of data files.
    pub async fn run(mut self, target: &TableLocation) -> Result<(u64, u64)> {
        if !self.0.is_empty() {
            // A file has its name only once it is whole.
            for present in folders::list(target, |name| name == LOG_FOLDER)
                .await?
                .files
            {
                self.0.remove(&present.name);
            }
        }
        let sizes = self.0.values().filter_map(|(_, size)| *size);
        let (files, bytes) = (sizes.clone().count() as u64, sizes.sum());
        let copy = |(name, (from, _)): (String, _)| async move {
            copy(from, target.resolve(&encode_path(&name))?).await
        };
        stream::iter(self.0)
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_COPIES, copy)
            .await?;
        Ok((files, bytes))
    }
}

async fn copy(from: FileLocation, to: FileLocation) -> Result<()> {
    // A store may refuse its own copy, as S3 does beyond 5 GB.
    if Arc::ptr_eq(&from.store, &to.store) && from.store.copy(&from.path, &to.path).await.is_ok() {
        return Ok(());
    }
    let (mut parts, mut upload) = (
        from.store.get(&from.path).await?.into_stream(),
        BufWriter::new(to.store, to.path).with_max_concurrency(2),
    );
    while let Some(part) = parts.try_next().await? {
        upload.put(part).await?;
    }
    Ok(upload.shutdown().await?)
}
