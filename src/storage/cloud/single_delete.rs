//! Deleting one object with a plain `DELETE`, for stores with no batch delete, such as OneLake.
//!
//! `object_store` sends even one delete as a batch, and exposes neither an object's URL nor how to
//! sign for it. So this module sends a `HEAD`, which the HTTP client turns into a `DELETE`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

/// A request extension that makes the HTTP client send a `DELETE`, and report success as a 404.
#[derive(Debug, Clone, Copy)]
pub(super) struct AsDelete;

/// A store that deletes a lone object by a plain `DELETE`, if a batch of one fails.
#[derive(Debug, Clone)]
pub(super) struct WithSingleDeletes {
    inner: Arc<dyn ObjectStore>,
    /// Whether a plain `DELETE` has succeeded where a batch delete had failed.
    lacks_batches: Arc<AtomicBool>,
}

impl WithSingleDeletes {
    pub(super) fn new(inner: impl ObjectStore) -> Self {
        Self { inner: Arc::new(inner), lacks_batches: Arc::default() }
    }

    async fn delete_one(self, path: Path) -> Result<Path> {
        if !self.lacks_batches.load(Ordering::Relaxed) && self.inner.delete(&path).await.is_ok() {
            return Ok(path);
        }
        let mut options = GetOptions { head: true, ..GetOptions::default() };
        options.extensions.insert(AsDelete);
        match self.inner.get_opts(&path, options).await {
            Ok(_) | Err(Error::NotFound { .. }) => {
                self.lacks_batches.store(true, Ordering::Relaxed);
                Ok(path)
            }
            Err(cause) => Err(cause),
        }
    }
}

#[async_trait]
impl ObjectStore for WithSingleDeletes {
    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let (this, mut paths) = (self.clone(), paths.fuse());
        let start = async move {
            Ok::<_, Error>(match (paths.try_next().await?, paths.next().await) {
                (Some(only), None) => stream::once(this.delete_one(only)).boxed(),
                (first, second) => {
                    let taken = stream::iter(first.map(Ok).into_iter().chain(second));
                    this.inner.delete_stream(taken.chain(paths).boxed())
                }
            })
        };
        stream::once(start).try_flatten().boxed()
    }

    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for WithSingleDeletes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
