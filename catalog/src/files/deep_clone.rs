//! A deep clone is a job: the statement runs it, and any replica finishes it after a crash.
//!
//! A copy's name follows from the job and the source file, and a file appears only when whole, so every run finds
//! the copies that earlier ones finished. Nothing is visible before the one commit.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use lakewarden_formats::{At, DataFile, Properties, Snapshot};
use lakewarden_storage::Location;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::clone::Cloning;
use crate::commit::Ticket;
use crate::db::{Lock, json};
use crate::ids::JobId;
use crate::jobs::NewJob;
use crate::name::fold;
use crate::{
    Caller, Catalog, CloneReport, CloneRequest, Depth, Error, Existing, FileNames, Job, JobHandler, NewTable, ObjectId,
    ReadableTable, Result, StagedTable, TableRef, Target, WriteAccess,
};

const KIND: &str = "deep clone";
const CONCURRENT_COPIES: usize = 16;

/// Finishes deep clones whose process died.
pub struct DeepClone;

#[derive(Serialize, Deserialize)]
struct Payload {
    caller: Caller,
    source: TableRef,
    source_version: i64,
    target: ObjectId,
    /// The version that is being replaced, if the target exists.
    target_version: Option<i64>,
    properties: Properties,
}

#[async_trait]
impl JobHandler for DeepClone {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn retries(&self) -> bool {
        false
    }

    async fn run(&self, catalog: &Catalog, job: &Job) -> Result<()> {
        let Payload { caller, source, source_version, target, target_version, properties } = job.payload()?;
        let source = catalog.read_table(&caller, &source, At::Version(source_version)).await?;
        let target = match catalog.resume_staged(&caller, target).await? {
            Some(staged) => match staged.found().await? {
                // An external table's log is written before the table is named, and the process died in between.
                Some(head) if is_work_of(job, &head) => return catalog.register_table(&staged, &head, None).await,
                _ => Target::New(Box::new(staged)),
            },
            None => {
                let table = catalog.write_table(&caller, &TableRef::Id(target), WriteAccess::Rows).await?;
                // Nobody is waiting for this run, so nobody expects it to undo what they have written since.
                if target_version != Some(table.snapshot.version) {
                    return Err(Error::conflict(
                        "DELTA_CONCURRENT_WRITE",
                        "The target changed after the clone was interrupted.",
                    ));
                }
                Target::Replacing(Box::new(table))
            }
        };
        target.require_empty().await?;
        match Cloning::new(source, target, Depth::Deep, &properties)? {
            Some(cloning) => catalog.copy_and_commit(&cloning, job).await.map(drop),
            None => Ok(()),
        }
    }
}

impl Catalog {
    pub(super) async fn deep_clone(
        &self,
        caller: &Caller,
        request: &CloneRequest,
        source: ReadableTable,
        new: &NewTable,
    ) -> Result<Option<CloneReport>> {
        let work =
            (&caller.id, fold(&new.name.to_string()), &new.location, &source.snapshot.root, &source.snapshot.log_id);
        let work_key = hex::encode(Sha256::digest(json(&work)?));
        self.release_leases().await?;
        let failed =
            "SELECT id, root_id FROM jobs WHERE work_key = $1 AND state = 'FAILED' ORDER BY due_ms DESC LIMIT 1";
        let failed = self.db.read("find job").await?.row(failed, &[&work_key]).await?;
        let failed: Option<(JobId, _)> = failed.map(|row| Ok::<_, Error>((row.get(0)?, row.get(1)?))).transpose()?;

        // A job that creates a table has that table's id. If it can no longer be resumed, starting over says why.
        let resumed = match failed.filter(|_| request.existing != Existing::Require) {
            Some((id, _)) => self.resume_staged(caller, ObjectId(id.0)).await.ok().flatten(),
            None => None,
        };
        // Its schema may have been renamed, and the name given to another.
        let is_named =
            |staged: &StagedTable| fold(&staged.ticket.table.object.name.to_string()) == fold(&new.name.to_string());
        let target = match resumed.filter(is_named) {
            Some(staged) => Target::New(Box::new(staged)),
            None => self.target(caller, new, request.existing, WriteAccess::Rows).await?,
        };
        target.require_empty().await?;
        let Some(cloning) = Cloning::new(source, target, Depth::Deep, &request.properties)? else { return Ok(None) };
        let Some(Ticket { table, .. }) = cloning.target.ticket() else { return Ok(None) };
        let (id, target_version) = match &cloning.target {
            Target::Replacing(replaced) => {
                let earlier = failed.filter(|(_, root)| table.root.id == *root);
                (earlier.map_or_else(JobId::fresh, |(id, _)| id), Some(replaced.snapshot.version))
            }
            _ => (JobId(table.object.id.0), None),
        };
        let payload = Payload {
            caller: caller.clone(),
            source: cloning.source.table.as_ref().map_or(request.source.clone(), |table| TableRef::Id(table.object.id)),
            source_version: cloning.source.snapshot.version,
            target: table.object.id,
            target_version,
            properties: request.properties.clone(),
        };
        let mut tx = self.db.write("start job", Lock::Shared).await?;
        NewJob { id, kind: KIND, work_key: &work_key, root: table.root.id, payload: &payload }.enqueue(&mut tx).await?;
        let job = self.claim(&mut tx, id).await?.ok_or_else(|| Error::internal("A new job could not be claimed."))?;
        tx.commit().await?;

        let report = self.copy_and_commit(&cloning, &job).await;
        if let Err(unrecorded) = self.finish(job, report.as_ref().err(), false).await {
            tracing::warn!("The end of the {KIND} job {id} was not recorded: {unrecorded}");
        }
        report.map(Some)
    }

    async fn copy_and_commit(&self, cloning: &Cloning, job: &Job) -> Result<CloneReport> {
        let Some(ticket) = cloning.target.ticket() else { return Ok(CloneReport::default()) };
        let mut files = cloning.source_files().await?;
        let present = match &cloning.target {
            Target::Replacing(table) => table.snapshot.files.to_vec()?,
            _ => Vec::new(),
        };
        let is_own = |file: &&DataFile| ticket.log.root.contains(&file.location);
        let earlier: HashMap<_, _> = present
            .iter()
            .filter(is_own)
            .filter_map(|file| Some(((file.copied_from.as_ref()?, file.size), file)))
            .collect();

        let names = FileNames { root: ticket.log.root.clone(), writer: job.id.0 };
        let (mut report, mut copies) = (CloneReport::default(), HashSet::new());
        for file in &mut files {
            let source = file.location.clone();
            match earlier.get(&(&source, file.size)) {
                Some(copy) => file.location = copy.location.clone(),
                None => {
                    let directory = file.partition.directory(&cloning.source.snapshot.definition);
                    file.location = names.named(&directory, &copy_id(job, &source).simple().to_string())?;
                    copies.insert((source.clone(), file.location.clone(), Some(file.size)));
                    report.copied_files += 1;
                    report.copied_size += file.size;
                }
            }
            file.copied_from = Some(source);
            if let Some(deletes) = file.deletes.as_mut().and_then(|deletes| deletes.file.as_mut()) {
                let copy = ticket.log.deletes_location(&job.id.to_string(), copy_id(job, deletes))?;
                copies.insert((std::mem::replace(deletes, copy.clone()), copy, None));
            }
        }
        let copying = futures::stream::iter(copies).map(|(from, to, size)| self.copy(from, to, size));
        copying.buffer_unordered(CONCURRENT_COPIES).try_collect::<()>().await?;
        self.commit_clone(cloning, &files, report, Some(job)).await
    }

    async fn copy(&self, from: Location, to: Location, expected: Option<u64>) -> Result<()> {
        let size = match self.storage.info(&to).await? {
            Some(copy) if expected.is_none_or(|size| size == copy.size) => copy.size,
            _ => self.storage.copy(&from, &to).await?,
        };
        match expected.filter(|expected| *expected != size) {
            Some(expected) => Err(Error::damaged(
                "FILE_SIZE_MISMATCH",
                format!("{from} has {size} bytes, but its log says {expected}."),
            )),
            None => Ok(()),
        }
    }
}

fn is_work_of(job: &Job, head: &Snapshot) -> bool {
    let is_copy =
        |file: Result<DataFile>| file.is_ok_and(|file| file.location.file_name().contains(&job.id.to_string()));
    head.version == 0 && !head.files.is_empty() && head.files.iter().all(is_copy)
}

fn copy_id(job: &Job, source: &Location) -> Uuid {
    let digest = Sha256::digest(format!("{} {source}", job.id));
    uuid::Builder::from_random_bytes(std::array::from_fn(|at| digest[at])).into_uuid()
}
