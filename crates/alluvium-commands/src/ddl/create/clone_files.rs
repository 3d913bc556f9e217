//! The data files of a clone: references to the source's files, or copies of them.
//!
//! A copy's name is a hash of the original's URL, size and modification time. So a later run can
//! skip the files that are already copied, and never overwrites a file with different contents.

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

/// Whether `name` has the form that a deep clone gives to its copies.
pub(super) fn is_copy(name: &str) -> bool {
    static COPY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^(part-|deletion_vector_)[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f-]{21}\.(parquet|bin)$",
        )
        .expect("a valid pattern")
    });
    COPY.is_match(name)
}

/// The `add` action for a shallow clone: `file` with absolute paths to its data and deletion
/// vector.
pub(super) fn borrowed(source: &Snapshot, mut file: Add) -> Result<Add> {
    let location = source.location();
    file.path = location.resolve(&file.path)?.url.into();
    file.deletion_vector = file
        .deletion_vector
        .map(|vector| vector.absolute(location))
        .transpose()?;
    Ok(without_row_ids(file))
}

/// The files that a deep clone must copy. Maps the copy's name to the original's location and, for
/// a data file but not a deletion vector, its size.
#[derive(Default)]
pub(super) struct Copies(HashMap<String, (FileLocation, Option<u64>)>);

impl Copies {
    /// Schedules copies of `file` and its deletion vector, and returns the clone's `add` action.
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

    /// Makes the copies that do not exist yet. Returns the number and total size of the data files
    /// that it copied.
    pub async fn run(mut self, target: &TableLocation) -> Result<(u64, u64)> {
        if !self.0.is_empty() {
            // A file appears under its name only once it is fully written, so any that is listed is
            // a complete copy.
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
    // Try a server-side copy first. The store may refuse it, as S3 does above 5 GB; then stream the
    // bytes through this process.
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
