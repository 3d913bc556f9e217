//! Confining a session to its allowed folders, by a store wrapper that checks each request's path.

use std::fmt;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use alluvium_error::err;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use url::Url;

use crate::folders::real_url;

/// The allowed folders, with their symbolic links resolved.
#[derive(Debug, Clone)]
pub struct Roots(Arc<[Url]>);

impl Roots {
    pub fn new<'a>(folders: impl IntoIterator<Item = &'a Url>) -> Self {
        Self(folders.into_iter().map(real_url).collect())
    }

    /// Fails unless `url` lies in an allowed folder once its symbolic links are resolved.
    pub fn check(&self, url: &Url) -> alluvium_error::Result<()> {
        let real = real_url(url);
        match self.0.iter().any(|root| lies_in(root, &real)) {
            true => Ok(()),
            false => Err(err!(
                ALLUVIUM_PATH_NOT_ALLOWED,
                "{url} lies outside the warehouse and the allowed paths"
            )),
        }
    }

    /// Wraps `store`, the store of `url`, so that it refuses paths outside the allowed folders.
    pub fn confine(&self, store: Arc<dyn ObjectStore>, url: &Url) -> Arc<dyn ObjectStore> {
        let mut top = url.clone();
        top.set_path("/");
        Arc::new(Confined {
            inner: store,
            fence: Fence {
                roots: self.clone(),
                top,
            },
        })
    }
}

/// Compares decoded segments, since one name can be escaped in several ways.
fn lies_in(root: &Url, url: &Url) -> bool {
    let path = |url: &Url| Path::from_url_path(url.path()).ok();
    (root.scheme(), root.authority()) == (url.scheme(), url.authority())
        && (path(url).zip(path(root))).is_some_and(|(path, root)| path.prefix_matches(&root))
}

/// Checks the paths of one store against the allowed folders.
#[derive(Debug, Clone)]
struct Fence {
    roots: Roots,
    /// The URL of the store's own root.
    top: Url,
}

impl Fence {
    fn check(&self, path: &Path) -> Result<()> {
        let mut url = self.top.clone();
        url.set_path(&alluvium_log::encode_path(path.as_ref()));
        self.roots
            .check(&url)
            .map_err(|error| Error::PermissionDenied {
                path: path.to_string(),
                source: error.into(),
            })
    }

    fn check_folder(&self, folder: Option<&Path>) -> Result<()> {
        self.check(folder.unwrap_or(&Path::default()))
    }

    /// Checks `folder` and each listed file. A symbolic link that leaves the allowed folders fails
    /// the listing, because skipping it would silently lose rows.
    fn listing(
        &self,
        folder: Option<&Path>,
        list: impl FnOnce() -> BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Err(error) = self.check_folder(folder) {
            return stream::once(ready(Err(error))).boxed();
        }
        let fence = self.clone();
        list()
            .and_then(move |file| ready(fence.check(&file.location).map(|()| file)))
            .boxed()
    }
}

#[derive(Debug)]
struct Confined {
    inner: Arc<dyn ObjectStore>,
    fence: Fence,
}

#[async_trait]
impl ObjectStore for Confined {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.fence.check(path)?;
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.fence.check(path)?;
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.fence.check(path)?;
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.fence.check(path)?;
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let fence = self.fence.clone();
        let allowed = paths.and_then(move |path| ready(fence.check(&path).map(|()| path)));
        self.inner.delete_stream(allowed.boxed())
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.fence.listing(folder, || self.inner.list(folder))
    }

    fn list_with_offset(
        &self,
        folder: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.fence
            .listing(folder, || self.inner.list_with_offset(folder, offset))
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        self.fence.check_folder(folder)?;
        self.inner.list_with_delimiter(folder).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.fence.check(from).and(self.fence.check(to))?;
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Confined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}
