//! Sends a file's bytes to an object store while the rest is still being encoded.

use std::sync::Arc;

use alluvium_error::{Error, Result, err};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, WriteMultipart};

/// The smallest part that S3 accepts. A smaller file is sent in one request.
const PART_BYTES: usize = 5 << 20;
/// How many parts may still be on their way when encoding goes on.
const PARTS_IN_FLIGHT: usize = 2;

/// One object being written. Nothing appears under its name before [`Self::finish`], and dropping
/// it earlier aborts the upload.
pub(crate) struct Upload {
    store: Arc<dyn ObjectStore>,
    path: Path,
    unsent: Vec<Bytes>,
    parts: Option<WriteMultipart>,
    length: usize,
    in_flight: usize,
}

impl Upload {
    pub fn new(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self {
            store,
            path,
            unsent: Vec::new(),
            parts: None,
            length: 0,
            in_flight: 0,
        }
    }

    pub async fn send(&mut self, payload: PutPayload) -> Result<()> {
        self.length += payload.content_length();
        self.unsent.extend(payload);
        if self.parts.is_none() && self.length > PART_BYTES {
            let upload = self.store.put_multipart(&self.path).await;
            let upload = upload.map_err(|error| self.failed(error))?;
            self.parts = Some(WriteMultipart::new_with_chunk_size(upload, PART_BYTES));
        }
        if let Some(parts) = &mut self.parts {
            self.unsent.drain(..).for_each(|block| parts.put(block));
        }
        self.wait(PARTS_IN_FLIGHT).await
    }

    /// Waits until at most `in_flight` parts are on their way.
    pub async fn wait(&mut self, in_flight: usize) -> Result<()> {
        let Some(parts) = &mut self.parts else {
            return Ok(());
        };
        self.in_flight = in_flight;
        let waited = parts.wait_for_capacity(in_flight + 1).await;
        waited.map_err(|error| self.failed(error))
    }

    pub fn memory_size(&self) -> usize {
        self.length % PART_BYTES + self.in_flight * PART_BYTES
    }

    pub async fn finish(mut self) -> Result<()> {
        self.wait(0).await?;
        let result = match self.parts.take() {
            Some(parts) => parts.finish().await,
            None => {
                let payload = self.unsent.drain(..).collect();
                self.store.put(&self.path, payload).await
            }
        };
        result.map(drop).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: object_store::Error) -> Error {
        upload_failed(&self.path, error)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let path = self.path.clone();
            runtime.spawn(async move {
                if let Err(error) = parts.abort().await {
                    tracing::warn!(%path, %error, "could not abort an upload");
                }
            });
        }
    }
}

fn upload_failed(path: &Path, source: object_store::Error) -> Error {
    err!(
        TASK_WRITE_FAILED,
        "Could not write the data file {path}: {source}"
    )
    .caused_by(source)
}
