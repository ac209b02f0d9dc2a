//! An `ObjectStore` that cannot delete, for libraries that need the whole trait.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::{Call, Seam};

#[derive(Clone, Debug)]
pub(crate) struct Guarded {
    inner: Arc<dyn ObjectStore>,
    seam: Seam,
}

impl Guarded {
    pub(crate) fn new(inner: Arc<dyn ObjectStore>, seam: Seam) -> Self {
        Self { inner, seam }
    }

    async fn pass(&self, call: Call, key: &Path) -> Result<()> {
        self.seam.pass(call, key.as_ref()).await.map_err(|error| Error::Generic { store: "seam", source: error.into() })
    }

    fn listing(&self, prefix: Option<&Path>, offset: Option<Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        async move {
            this.pass(Call::List, &prefix).await?;
            Ok(match offset {
                Some(offset) => this.inner.list_with_offset(Some(&prefix), &offset),
                None => this.inner.list(Some(&prefix)),
            })
        }
        .try_flatten_stream()
        .boxed()
    }
}

fn refused(operation: &str) -> Error {
    Error::NotSupported { source: format!("this store handle cannot {operation}").into() }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Guarded {
    async fn put_opts(&self, key: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.pass(Call::Write, key).await?;
        self.inner.put_opts(key, payload, options).await
    }

    async fn put_multipart_opts(&self, key: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.pass(Call::Write, key).await?;
        self.inner.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.pass(Call::Read, key).await?;
        self.inner.get_opts(key, options).await
    }

    async fn get_ranges(&self, key: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.pass(Call::Read, key).await?;
        self.inner.get_ranges(key, ranges).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        keys.map(|_| Err(refused("delete"))).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Some(offset.clone()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.pass(Call::List, &prefix.cloned().unwrap_or_default()).await?;
        self.inner.list_with_delimiter(prefix).await
    }

    /// A local copy would be a hard link, which shares its bytes and its age with the original.
    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        Err(refused("copy or rename"))
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_lent_store_can_neither_delete_nor_rename() {
        let store = Guarded::new(Arc::new(InMemory::new()), Seam::default());
        let key = Path::from("a");
        store.put(&key, "rows".into()).await.unwrap();
        assert!(store.delete(&key).await.is_err());
        assert!(store.rename(&key, &Path::from("b")).await.is_err());
        assert_eq!(store.head(&key).await.unwrap().size, 4);
    }
}
