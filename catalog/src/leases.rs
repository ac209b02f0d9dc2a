//! Pins and job claims are leases: rows that last while this process renews them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::db::{Connection, Lock};
use crate::ids::{LeaseId, RootId};
use crate::jobs::KEEP_FINISHED_MS;
use crate::{Catalog, Error, Result};

pub(crate) const LEASE_MS: i64 = 120_000;

#[derive(Default)]
pub(crate) struct Leases {
    held: Mutex<Held>,
    /// Wakes the worker.
    pub work: Notify,
}

#[derive(Default)]
struct Held {
    live: HashSet<LeaseId>,
    ended: HashSet<LeaseId>,
}

/// Dropping it ends the lease. The row goes with the next transaction that cares, so a statement does not wait for it.
pub(crate) struct Lease {
    pub id: LeaseId,
    leases: Arc<Leases>,
}

impl Leases {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut held = self.leases.held();
        held.live.remove(&self.id);
        held.ended.insert(self.id);
    }
}

impl Lease {
    /// Fails if the pin has lapsed, after which VACUUM may have deleted what it protected.
    pub async fn confirm_pin(&self, db: &mut Connection) -> Result<()> {
        let sql = format!("UPDATE pins SET expires_ms = {} + $2 WHERE id = $1", db.now());
        if db.run(&sql, &[&self.id, &LEASE_MS]).await? == 0 {
            return Err(lapsed());
        }
        Ok(())
    }
}

pub(crate) fn lapsed() -> Error {
    Error::conflict(
        "LEASE_EXPIRED",
        "The statement stalled for so long that it lost its claim on the table. Run it again.",
    )
}

impl Catalog {
    pub(crate) fn lease(&self) -> Lease {
        let id = LeaseId::fresh();
        self.leases.held().live.insert(id);
        Lease { id, leases: self.leases.clone() }
    }

    /// The caller has locked `root` and checked its floor.
    pub(crate) async fn pin(&self, db: &mut Connection, root: RootId, version: i64) -> Result<Lease> {
        let lease = self.lease();
        let sql = format!("INSERT INTO pins VALUES ($1, $2, $3, {} + $4)", db.now());
        db.run(&sql, &[&lease.id, &root, &version, &LEASE_MS]).await?;
        Ok(lease)
    }

    /// Removes the pins that have ended or lapsed, and fails the jobs that a statement here gave up.
    pub(crate) async fn release_leases(&self) -> Result<()> {
        let ended: Vec<_> = self.leases.held().ended.iter().copied().collect();
        let mut db = self.db.read("release leases").await?;
        let lapsed = format!("FROM pins WHERE expires_ms < {}", db.now());
        if ended.is_empty() && !db.exists(&format!("SELECT 1 {lapsed}"), &[]).await? {
            return Ok(());
        }
        drop(db);
        let mut tx = self.db.write("release leases", Lock::Shared).await?;
        tx.lock_leases().await?;
        tx.run(&format!("DELETE {lapsed}"), &[]).await?;
        tx.rows_for("DELETE FROM pins WHERE id IN ({?})", &[], &ended).await?;
        let sql = format!(
            "UPDATE jobs SET state = 'FAILED', error = 'Cancelled.', lease = NULL, due_ms = {} + $1 \
             WHERE state = 'PENDING' AND lease IN ({{?}})",
            tx.now()
        );
        tx.rows_for(&sql, &[&KEEP_FINISHED_MS], &ended).await?;
        tx.commit().await?;
        let released = HashSet::<_>::from_iter(ended);
        self.leases.held().ended.retain(|id| !released.contains(id));
        Ok(())
    }

    pub(crate) async fn renew_leases(&self) -> Result<()> {
        let live: Vec<_> = self.leases.held().live.iter().copied().collect();
        if live.is_empty() {
            return Ok(());
        }
        let mut tx = self.db.write("renew leases", Lock::Shared).await?;
        tx.lock_leases().await?;
        let pins = format!("UPDATE pins SET expires_ms = {} + $1 WHERE id IN ({{?}})", tx.now());
        let jobs = format!("UPDATE jobs SET due_ms = {} + $1 WHERE state = 'PENDING' AND lease IN ({{?}})", tx.now());
        tx.rows_for(&pins, &[&LEASE_MS], &live).await?;
        tx.rows_for(&jobs, &[&LEASE_MS], &live).await?;
        tx.commit().await
    }

    /// At the start of the only process, every lease is a dead one's.
    pub(crate) async fn end_all_leases(&self) -> Result<()> {
        let mut tx = self.db.write("end leases", Lock::Shared).await?;
        tx.run("DELETE FROM pins", &[]).await?;
        tx.run("UPDATE jobs SET lease = NULL, due_ms = 0 WHERE state = 'PENDING'", &[]).await?;
        tx.commit().await
    }
}
