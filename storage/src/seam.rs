//! The point at which a test can pause or fail any call to a store or to the metastore.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    List,
    Write,
    Delete,
    /// A metastore read or transaction is about to start.
    Begin,
    /// A metastore transaction is about to commit.
    Commit,
    /// A metastore transaction has committed; failing here loses the database's reply.
    Committed,
}

#[async_trait]
pub trait Interceptor: Send + Sync {
    /// `subject` is the key of a storage call, or the purpose of a metastore call.
    async fn intercept(&self, call: Call, subject: &str) -> io::Result<()>;
}

/// The default lets every call through.
#[derive(Clone, Default)]
pub struct Seam(Option<Arc<dyn Interceptor>>);

impl Seam {
    pub fn new(interceptor: Arc<dyn Interceptor>) -> Self {
        Self(Some(interceptor))
    }

    pub async fn pass(&self, call: Call, subject: &str) -> io::Result<()> {
        match &self.0 {
            Some(interceptor) => interceptor.intercept(call, subject).await,
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for Seam {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Seam")
    }
}
