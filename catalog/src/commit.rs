//! The one commit path.
//!
//! Every commit passes the same transaction, which authorizes it again if grants have changed and holds it against
//! the barrier that VACUUM relies on. For a managed table that transaction also picks the version's winner and keeps
//! its bytes; for an external Delta table, storage picks the winner afterwards.

use std::sync::Arc;

use bytes::Bytes;
use lakewarden_formats::{At, Author, Change, CommitSummary, DataFile, Definition, Intent, Log, Snapshot, blocking};
use lakewarden_storage::Location;

use crate::authorize::{Need, authorize_table, no_such_table, require};
use crate::create::activate;
use crate::db::{Lock, Tx};
use crate::files::pass_barrier;
use crate::ids::CommitId;
use crate::leases::Lease;
use crate::roots::Root;
use crate::securable::{Chain, State};
use crate::{Caller, Catalog, Error, ErrorKind, Job, ReadableTable, Result, Table, WritableTable};

/// Each lost race is another writer's progress, so this is reached only under extreme contention.
pub(crate) const MAX_ATTEMPTS: usize = 1000;

pub enum Outcome {
    Committed,
    /// Others committed first. The change can be tried on `head` if it conflicts with none of `winners`.
    Lost {
        head: Arc<Snapshot>,
        winners: Vec<CommitSummary>,
    },
}

/// The right to commit to one table, as it was granted.
pub(crate) struct Ticket {
    pub caller: Caller,
    pub table: Table,
    pub log: Log,
    pub needs: &'static [Need],
    pub epoch: i64,
    pub pin: Lease,
}

/// What else is settled in a commit's transaction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    /// The tables that the commit's rows come from, which the caller must still be allowed to read.
    pub sources: &'a [ReadableTable],
    /// The table whose files the commit borrows.
    pub lender: Option<&'a ReadableTable>,
    pub job: Option<&'a Job>,
}

pub(crate) struct Proposal<'a> {
    pub id: CommitId,
    pub version: i64,
    pub content: Content<'a>,
    /// As clients are shown it, if the commit changes it.
    pub definition: Option<Definition>,
    pub references: Vec<Location>,
    pub shortens_retention: bool,
    /// Whether the new definition brings its own comment, in place of one that the catalog holds.
    pub resets_comment: bool,
    pub terms: Terms<'a>,
}

pub(crate) enum Content<'a> {
    LogEntry(&'a Bytes),
    MetadataFile(&'a Location),
}

impl Outcome {
    pub fn attempts() -> std::ops::Range<usize> {
        0..MAX_ATTEMPTS
    }

    pub fn gave_up() -> Error {
        let message = format!("The commit lost to other writers {MAX_ATTEMPTS} times, and was not applied.");
        Error::conflict("DELTA_MAX_COMMIT_RETRIES_EXCEEDED", message)
    }
}

impl Catalog {
    /// Tries to commit `change`, whose rows come from `sources`, as the version after `base`.
    pub async fn commit(
        &self,
        table: &WritableTable,
        base: &Arc<Snapshot>,
        change: &Arc<Change>,
        sources: &[ReadableTable],
    ) -> Result<Outcome> {
        if self.attempt(&table.ticket, Some(base), change, Terms { sources, ..Terms::default() }).await?.is_some() {
            return Ok(Outcome::Committed);
        }
        let head = self.head(&table.ticket).await?;
        Ok(Outcome::Lost { winners: table.log().commits_between(base, &head).await?, head })
    }

    /// Commits a change that is worked out afresh for whichever version is the latest, and so conflicts with nothing.
    pub(crate) async fn commit_on_head<T>(
        &self,
        ticket: &Ticket,
        terms: Terms<'_>,
        change: impl Fn(&Snapshot) -> Result<(Change, T)>,
    ) -> Result<T> {
        for _ in Outcome::attempts() {
            let head = self.head(ticket).await?;
            let (change, result) = change(&head)?;
            if self.attempt(ticket, Some(&head), &Arc::new(change), terms).await?.is_some() {
                return Ok(result);
            }
        }
        Err(Outcome::gave_up())
    }

    async fn head(&self, ticket: &Ticket) -> Result<Arc<Snapshot>> {
        let root = Root::get(&mut self.db.read("head").await?, ticket.table.root.id).await?;
        self.log(ticket.table.object.id, &root).await?.snapshot(At::Latest).await
    }

    /// `None` if another commit has the version.
    pub(crate) async fn attempt(
        &self,
        ticket: &Ticket,
        base: Option<&Arc<Snapshot>>,
        change: &Arc<Change>,
        terms: Terms<'_>,
    ) -> Result<Option<Arc<Snapshot>>> {
        let (id, log) = (CommitId::fresh(), &ticket.log);
        let author = Author {
            user_id: ticket.caller.id.to_string(),
            user_name: ticket.caller.name.clone(),
            now_ms: self.clock.now_ms(),
            commit_id: id.to_string(),
        };
        let inputs = (log.clone(), base.cloned(), change.clone());
        let encoded = blocking(move || inputs.0.encode(inputs.1.as_deref(), &inputs.2, &author)).await?;
        let (body, result) = (encoded.body, encoded.result);
        let proposal = Proposal {
            id,
            version: result.version,
            content: Content::LogEntry(&body),
            definition: change.definition.is_some().then(|| result.described()),
            references: change.added.iter().flat_map(DataFile::locations).cloned().collect(),
            shortens_retention: base
                .zip(change.definition.as_ref())
                .is_some_and(|(base, new)| shortens(&base.definition, new)),
            resets_comment: change.intent == Intent::Replace && change.inherited.is_none(),
            terms,
        };
        if !self.admit(ticket, &proposal).await? {
            return Ok(None);
        }
        let root = &ticket.table.root;
        if !root.is_catalog_managed() && !log.try_append(result.version, body.clone()).await? {
            return Ok(None);
        }
        // The commit stands from here on. What follows is caught up on later if it fails.
        let follow_up = async {
            if root.is_catalog_managed() {
                self.publish(log, root.id).await?;
            } else if base.is_some() {
                self.observe(&mut ticket.table.clone(), &result).await?;
            }
            log.settle(&result).await
        };
        if let Err(error) = follow_up.await {
            tracing::warn!("After committing version {} of {}: {error}", result.version, root.location);
        }
        Ok(Some(result))
    }

    /// The transaction of a commit. False if the metastore has given the version to another.
    pub(crate) async fn admit(&self, ticket: &Ticket, proposal: &Proposal<'_>) -> Result<bool> {
        let Ticket { caller, table, .. } = ticket;
        let is_new = table.object.state == State::Staged;
        let mut tx = self.db.write("commit", if is_new { Lock::Exclusive } else { Lock::Shared }).await?;
        let lent = proposal.terms.lender.map_or(&[][..], |lender| &lender.held);
        tx.lock_roots(lent.iter().chain([&table.root]).map(|root| root.id).collect(), Lock::Exclusive).await?;
        if !is_new && tx.epoch != ticket.epoch {
            authorize_table(&mut tx, caller, table.object.id, ticket.needs).await?;
        }
        let epoch = tx.epoch;
        for source in
            proposal.terms.sources.iter().filter(|source| source.epoch != epoch).flat_map(|source| &source.table)
        {
            // Dropping a source takes nothing from those who were already reading it.
            let chain = Chain::of(&mut tx, source.object.id).await?.ok_or_else(|| no_such_table(source.object.id))?;
            require(&mut tx, caller, chain.objects(), &[Need::SELECT]).await?;
        }
        if proposal.shortens_retention {
            let managed = authorize_table(&mut tx, caller, table.object.id, &[Need::Manage]).await;
            managed.map_err(|error| error.context("The change shortens a retention period."))?;
        }
        let root = Root::get(&mut tx, table.root.id).await?;
        if root.is_catalog_managed() && root.head + 1 != proposal.version {
            return Ok(false);
        }
        ticket.pin.confirm_pin(&mut tx).await?;
        pass_barrier(&mut tx, &root, proposal.terms.lender, &proposal.references).await?;
        match proposal.terms.job {
            Some(job) if root.is_catalog_managed() => job.complete_in(&mut tx).await?,
            Some(job) => job.confirm_in(&mut tx).await?,
            None => {}
        }
        if proposal.resets_comment {
            tx.run("UPDATE securables SET comment = NULL WHERE id = $1", &[&table.object.id]).await?;
        }
        if is_new {
            let chain = self.check_creation(&mut tx, ticket).await?;
            // An external table gets its name once storage has taken its first version.
            if root.is_catalog_managed() {
                activate(&mut tx, chain.last().clone(), chain.parent()).await?;
            }
        }
        if !root.is_catalog_managed() {
            return tx.commit().await.map(|()| true);
        }
        self.ratify(&mut tx, ticket, proposal).await?;
        match tx.commit().await {
            Ok(()) => Ok(true),
            Err(error) => self.recover_outcome(&root, proposal, error).await.map(|()| true),
        }
    }

    async fn ratify(&self, tx: &mut Tx, ticket: &Ticket, proposal: &Proposal<'_>) -> Result<()> {
        let (table, root) = (&ticket.table, ticket.table.root.id);
        let (body, metadata) = match proposal.content {
            Content::LogEntry(body) => (Some(str::from_utf8(body).map_err(Error::internal)?), None),
            Content::MetadataFile(location) => (None, Some(location.clone())),
        };
        tx.run("INSERT INTO commits VALUES ($1, $2, $3, $4)", &[&root, &proposal.version, &proposal.id, &body]).await?;
        let sql = "UPDATE roots SET head = $2, metadata_location = $3 WHERE id = $1";
        tx.run(sql, &[&root, &proposal.version, &metadata]).await?;
        if let Some(definition) = &proposal.definition {
            table.record_definition(tx, definition).await?;
            let sql = "UPDATE securables SET updated_ms = $2, updated_by = $3 WHERE id = $1";
            tx.run(sql, &[&table.object.id, &self.clock.now_ms(), &ticket.caller.name]).await?;
        }
        Ok(())
    }

    /// The database's reply was lost. Taking the root's lock waits out the transaction, if it is still in flight.
    async fn recover_outcome(&self, root: &Root, proposal: &Proposal<'_>, cause: Error) -> Result<()> {
        let is_applied = async {
            let mut tx = self.db.write("recover outcome", Lock::Shared).await?;
            tx.lock_roots(vec![root.id], Lock::Shared).await?;
            let sql = "SELECT 1 FROM commits WHERE root_id = $1 AND version = $2 AND commit_id = $3";
            tx.exists(sql, &[&root.id, &proposal.version, &proposal.id]).await
        };
        match is_applied.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(cause.context("The commit was not applied.")),
            Err(_) => {
                let message = format!("The commit may have been applied; check the table's history. {}", cause.message);
                Err(Error::new(ErrorKind::OutcomeUnknown, "COMMIT_STATE_UNKNOWN", message))
            }
        }
    }
}

/// Replacing a value that cannot be read counts as shortening it.
fn shortens(old: &Definition, new: &Definition) -> bool {
    let periods =
        |definition: &Definition| [definition.properties.file_retention(), definition.properties.log_retention()];
    periods(old).into_iter().zip(periods(new)).any(|pair| match pair {
        (Ok(old), Ok(new)) => new < old,
        (old, new) => old.is_err() && new.is_ok(),
    })
}
