//! Committing optimistically: a change that lost its version is checked against every winner, then tried again.

use std::collections::HashSet;
use std::sync::Arc;

use lakewarden_catalog::{Catalog, Error, Outcome, ReadableTable, Result, WritableTable};
use lakewarden_formats::{Change, CommitSummary, Intent};

/// Commits `change`, which was worked out from `sources` and the version that `table` was opened at.
pub(crate) async fn commit(
    catalog: &Catalog,
    table: &WritableTable,
    change: Change,
    sources: &[ReadableTable],
) -> Result<()> {
    let (change, mut base) = (Arc::new(change), table.snapshot.clone());
    let is_serializable = base.definition.properties.is_serializable()?;
    for _ in Outcome::attempts() {
        match catalog.commit(table, &base, &change, sources).await? {
            Outcome::Committed => return Ok(()),
            Outcome::Lost { head, .. } if head.log_id != base.log_id || head.version <= base.version => {
                return Err(Error::conflict(
                    "DELTA_METADATA_CHANGED",
                    "The table's log was swapped for another meanwhile.",
                ));
            }
            Outcome::Lost { head, winners } => {
                winners.iter().try_for_each(|winner| check(&change, winner, is_serializable))?;
                base = head;
            }
        }
    }
    Err(Outcome::gave_up())
}

fn check(change: &Change, winner: &CommitSummary, is_serializable: bool) -> Result<()> {
    let removed: HashSet<_> = winner.removed.iter().collect();
    let saw_its_rows = change.read_table && (is_serializable || winner.record.is_blind_append != Some(true));
    let (class, effect) = if winner.changed_protocol {
        ("DELTA_PROTOCOL_CHANGED", "changed the table's protocol")
    } else if winner.changed_definition {
        ("DELTA_METADATA_CHANGED", "changed the table's schema or properties")
    } else if change.removed.iter().any(|file| removed.contains(&file.location)) {
        ("DELTA_CONCURRENT_DELETE_DELETE", "removed a file that this statement removes")
    } else if change.read_table && winner.removed_rows {
        ("DELTA_CONCURRENT_DELETE_READ", "removed rows that this statement read")
    } else if (change.intent == Intent::Replace && winner.added_files) || (saw_its_rows && winner.added_rows) {
        ("DELTA_CONCURRENT_APPEND", "added rows that this statement should have seen")
    } else {
        return Ok(());
    };
    let (operation, version) = (&winner.record.operation.name, winner.record.version);
    Err(Error::conflict(
        class,
        format!("A concurrent {operation}, version {version}, {effect}. Nothing was committed."),
    ))
}
