//! A wrapper for remote stores that removes secrets from errors, and refuses unsafe commits.
//!
//! A commit must never overwrite another (PROTOCOL.md, "Creation of New Log Entries"), so it is
//! written by put-if-absent. Some S3-compatible servers ignore that condition. An S3 store is
//! therefore probed before its first conditional put, and takes no commits if it fails the probe.

use std::fmt;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, UploadPart,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::secrets::Secrets;

pub(super) struct Guarded {
    root: String,
    inner: Arc<dyn ObjectStore>,
    secrets: Secrets,
    honours_conditions: OnceCell<bool>,
    /// The probe's file, until its deletion begins.
    probe_file: Mutex<Option<Path>>,
}

impl Guarded {
    pub fn new(root: &str, inner: Arc<dyn ObjectStore>, secrets: Secrets) -> Self {
        // Only S3-compatible servers are known to ignore put-if-absent, so others need no probe.
        let honours_conditions = OnceCell::new_with((!root.starts_with("s3")).then_some(true));
        Self {
            root: root.to_owned(),
            inner,
            secrets,
            honours_conditions,
            probe_file: Mutex::default(),
        }
    }

    pub fn wraps(&self, store: &Arc<dyn ObjectStore>) -> bool {
        Arc::ptr_eq(&self.inner, store)
    }

    /// Probes the store now, so that a later commit in `folder` need not wait for that. A failure
    /// is left for the commit to meet again.
    pub async fn probe_early(&self, folder: Path) {
        _ = self.honours_conditions(folder).await;
        self.delete_probe_file().await;
    }

    async fn honours_conditions(&self, folder: Path) -> Result<bool> {
        let verdict = self
            .honours_conditions
            .get_or_try_init(|| self.probe(folder));
        self.scrubbed(verdict.await.copied())
    }

    /// Whether the store honours put-if-absent: creates one hidden file twice, and expects the
    /// second put to fail. The file lies in the commit's `folder`, as the credentials may cover no
    /// other.
    async fn probe(&self, folder: Path) -> Result<bool> {
        let probe = folder.join(format!(".probe-{}", Uuid::new_v4()));
        let mut was_refused = false;
        for _ in 0..2 {
            match self
                .inner
                .put_opts(&probe, "probe".into(), PutMode::Create.into())
                .await
            {
                Ok(_) => was_refused = false,
                Err(Error::AlreadyExists { .. }) => was_refused = true,
                Err(Error::NotImplemented { .. }) => return Ok(false),
                Err(error) if error.to_string().contains("501 Not Implemented") => {
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        *self.probe_file.lock() = Some(probe);
        Ok(was_refused)
    }

    async fn delete_probe_file(&self) {
        let Some(file) = self.probe_file.lock().take() else {
            return;
        };
        // A writer may lack permission to delete. That is harmless, as readers ignore the file.
        _ = self.inner.delete(&file).await;
    }

    fn scrubbed<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.secrets.scrub(error))
    }

    fn scrubbed_stream<T: 'static>(
        &self,
        stream: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let secrets = self.secrets.clone();
        stream.map_err(move |error| secrets.scrub(error)).boxed()
    }
}

#[async_trait]
impl ObjectStore for Guarded {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if options.mode != PutMode::Create {
            return self.scrubbed(self.inner.put_opts(path, payload, options).await);
        }
        if !(self.honours_conditions(path.parent().unwrap_or_default())).await? {
            self.delete_probe_file().await;
            let reason = format!(
                "{self} does not honour conditional puts (If-None-Match), so writers could \
                 overwrite each other's commits; it can only be read"
            );
            return Err(Error::NotSupported {
                source: reason.into(),
            });
        }
        let put = self.inner.put_opts(path, payload, options);
        let (created, ()) = futures::join!(put, self.delete_probe_file());
        self.scrubbed(created)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.scrubbed(self.inner.put_multipart_opts(path, options).await)?;
        Ok(Box::new(Upload {
            inner,
            secrets: self.secrets.clone(),
        }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.scrubbed(self.inner.get_opts(path, options).await)
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.scrubbed(self.inner.get_ranges(path, ranges).await)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.scrubbed_stream(self.inner.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.scrubbed_stream(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (files, offset) = (self.inner.list_with_offset(prefix, offset), offset.clone());
        // Azurite, the Azure emulator, ignores the offset, so it is applied again here.
        self.scrubbed_stream(
            files
                .try_filter(move |file| ready(file.location > offset))
                .boxed(),
        )
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.scrubbed(self.inner.list_with_delimiter(prefix).await)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.scrubbed(self.inner.copy_opts(from, to, options).await)
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Upload {
    inner: Box<dyn MultipartUpload>,
    secrets: Secrets,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let secrets = self.secrets.clone();
        self.inner
            .put_part(data)
            .map_err(move |error| secrets.scrub(error))
            .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.inner
            .complete()
            .await
            .map_err(|error| self.secrets.scrub(error))
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner
            .abort()
            .await
            .map_err(|error| self.secrets.scrub(error))
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}
