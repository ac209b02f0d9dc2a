//! The commit's half of the agreement with VACUUM.
//!
//! A reference made before a run opens is found by its marking. One made while it is open is recorded here, and
//! rescues the file. One made after the file is condemned is refused.

use lakewarden_storage::Location;

use crate::db::Tx;
use crate::roots::Root;
use crate::{Error, ReadableTable, Result};

/// The transaction holds the locks of `own` and of every root that `lender` holds.
pub(crate) async fn pass_barrier(
    tx: &mut Tx,
    own: &Root,
    lender: Option<&ReadableTable>,
    references: &[Location],
) -> Result<()> {
    let mut roots = vec![own.clone()];
    if let Some(lender) = lender {
        lender
            .pin
            .as_ref()
            .ok_or_else(|| Error::internal("Only a pinned table can lend files."))?
            .confirm_pin(tx)
            .await?;
        for root in lender.held.iter().filter(|root| root.id != own.id) {
            roots.push(Root::get(tx, root.id).await?);
        }
    }
    let mut admitted = 0;
    for root in roots {
        let paths: Vec<_> = references.iter().filter_map(|location| location.relative_to(&root.location)).collect();
        if paths.is_empty() {
            continue;
        }
        admitted += paths.len();
        if root.id != own.id {
            root.add_holder(tx, own.id).await?;
        }
        if tx.exists("SELECT 1 FROM condemned WHERE root_id = $1", &[&root.id]).await? {
            let sql = "SELECT path FROM condemned WHERE root_id = $1 AND path IN ({?})";
            if let Some(row) = tx.rows_for(sql, &[&root.id], &paths).await?.first() {
                let file = root.location.join(&row.get::<String>(0)?)?;
                let message = format!("VACUUM has claimed {file}, which the commit needs. Nothing was committed.");
                return Err(Error::conflict("CONCURRENT_VACUUM", message));
            }
        }
        if root.vacuum_run.is_some() {
            tx.rows_for("INSERT INTO rescued VALUES {($1, ?)} ON CONFLICT DO NOTHING", &[&root.id], &paths).await?;
        }
    }
    if admitted != references.len() {
        return Err(Error::damaged("FILE_OUTSIDE_TABLE", "The commit names a file outside the table and its sources."));
    }
    Ok(())
}
