//! The statements that this process is running, and the results that it still holds.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lakewarden_catalog::{Caller, Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use uuid::Uuid;

use super::Finished;

const KEEP_FOR: Duration = Duration::from_secs(15 * 60);
/// Beyond this, the oldest results go early.
const KEEP_BYTES: usize = 2 << 30;
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<String, Running>,
    /// (id, end, bytes), oldest first.
    ended: VecDeque<(String, Instant, usize)>,
    bytes: usize,
}

#[derive(Clone)]
pub(super) struct Running {
    pub id: String,
    caller: Caller,
    progress: watch::Receiver<Progress>,
    task: AbortHandle,
}

#[derive(Clone)]
pub(super) enum Progress {
    Running,
    Succeeded(Arc<Finished>),
    Failed(Error),
    Cancelled,
}

impl Registry {
    /// The statement goes on when the request that started it ends.
    pub(super) fn start(
        &self,
        caller: Caller,
        work: impl Future<Output = Result<Finished>> + Send + 'static,
    ) -> Running {
        let (task, (report, progress)) = (tokio::spawn(work), watch::channel(Progress::Running));
        let running = Running { id: Uuid::new_v4().to_string(), caller, progress, task: task.abort_handle() };
        self.entries().by_id.insert(running.id.clone(), running.clone());
        let (registry, id) = (self.clone(), running.id.clone());
        tokio::spawn(async move {
            let (bytes, progress) = match task.await {
                Ok(Ok(finished)) => (finished.bytes(), Progress::Succeeded(Arc::new(finished))),
                Ok(Err(error)) => (error.message.len(), Progress::Failed(error)),
                Err(error) if error.is_cancelled() => (0, Progress::Cancelled),
                Err(error) => (0, Progress::Failed(error.into())),
            };
            let bytes = bytes + ENTRY_BYTES;
            report.send_replace(progress);
            let mut entries = registry.entries();
            entries.bytes += bytes;
            entries.ended.push_back((id, Instant::now(), bytes));
        });
        running
    }

    /// Another caller's statement does not exist.
    pub(super) fn find(&self, caller: &Caller, id: &str) -> Result<Running> {
        self.entries().by_id.get(id).filter(|running| running.caller == *caller).cloned().ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                "STATEMENT_NOT_FOUND",
                format!("Statement {id} does not exist, or its result has expired."),
            )
        })
    }

    /// Forgets what has expired, on the way.
    fn entries(&self) -> MutexGuard<'_, Entries> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entries = &mut *guard;
        while let Some((id, _, bytes)) =
            entries.ended.pop_front_if(|(_, end, _)| entries.bytes > KEEP_BYTES || end.elapsed() > KEEP_FOR)
        {
            entries.by_id.remove(&id);
            entries.bytes -= bytes;
        }
        guard
    }
}

impl Running {
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    pub async fn ended(&self) {
        // The sender goes only after it has reported the end.
        let _ = self.progress.clone().wait_for(|progress| !matches!(progress, Progress::Running)).await;
    }

    pub async fn cancel(&self) {
        self.task.abort();
        self.ended().await;
    }
}
