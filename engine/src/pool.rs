//! The threads that do row work, apart from those that answer catalog requests.

use datafusion::common::runtime::SpawnedTask;
use lakewarden_catalog::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// Planning recurses once for each level of a statement's nesting. Untouched stack costs no memory.
const STACK_BYTES: usize = 128 << 20;

pub(crate) struct Pool {
    /// `None` only while dropping.
    runtime: Option<Runtime>,
}

impl Pool {
    pub fn new() -> Result<Self> {
        let runtime =
            Builder::new_multi_thread().thread_name("rows").thread_stack_size(STACK_BYTES).enable_all().build();
        Ok(Self { runtime: Some(runtime.map_err(Error::internal)?) })
    }

    pub fn threads(&self) -> usize {
        self.runtime.as_ref().map_or(1, |runtime| runtime.metrics().num_workers())
    }

    /// Dropping the future cancels the work.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let task = {
            let _inside = self.runtime.as_ref().map(Runtime::enter);
            SpawnedTask::spawn(work)
        };
        task.await?
    }
}

/// From within the pool, starts `work` beside the caller.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = SpawnedTask::spawn(work);
    async { task.await? }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
