//! GRANT, REVOKE and SHOW GRANTS.

use crate::authorize::{Need, Rights, authorize};
use crate::db::{Connection, Lock};
use crate::ids::PrincipalId;
use crate::principals::Principal;
use crate::securable::Chain;
use crate::{Caller, Catalog, Error, Name, ObjectKind, Privilege, Result};

pub struct GrantChange {
    pub principal: String,
    pub add: Vec<Privilege>,
    pub remove: Vec<Privilege>,
}

pub struct Grant {
    pub principal: String,
    pub privilege: Privilege,
    /// The object asked about, or the catalog or schema that the grant flows down from.
    pub on: Name,
}

impl Catalog {
    /// Applies all of `changes` or none, and returns the grants that result. They hold from the next request.
    pub async fn change_grants(&self, caller: &Caller, name: &Name, changes: &[GrantChange]) -> Result<Vec<Grant>> {
        let mut tx = self.db.write("change grants", Lock::Exclusive).await?;
        let chain = authorize(&mut tx, caller, name, &[Need::Manage]).await?;
        let id = chain.last().id;
        for GrantChange { principal, add, remove } in changes {
            if let Some(privilege) = add.iter().chain(remove).find(|privilege| !privilege.applies_to(name.kind())) {
                return Err(Error::invalid_value(format!("{privilege} does not apply to a {}.", name.kind())));
            }
            if let Some(privilege) = add.iter().find(|privilege| remove.contains(privilege)) {
                return Err(Error::invalid_value(format!(
                    "{privilege} is both granted to and revoked from {principal}."
                )));
            }
            let principal = Principal::find(&mut tx, principal).await?.id;
            let is_revoked = |held: &Privilege| remove.iter().any(|removed| removed.covers(*held));
            let revoked: Vec<_> = Privilege::every().filter(is_revoked).collect();
            let revoke = "DELETE FROM grants WHERE securable_id = $1 AND principal_id = $2 AND privilege IN ({?})";
            tx.rows_for(revoke, &[&id, &principal], &revoked).await?;
            tx.rows_for("INSERT INTO grants VALUES {($1, $2, ?)} ON CONFLICT DO NOTHING", &[&id, &principal], add)
                .await?;
        }
        let grants = reaching(&mut tx, &chain, |_| true).await?;
        tx.commit().await.map(|()| grants)
    }

    /// The grants that reach `name`. Whoever manages it sees them all; others see their own and their groups'.
    pub async fn list_grants(&self, caller: &Caller, name: &Name, principal: Option<&str>) -> Result<Vec<Grant>> {
        let mut db = self.db.read("list grants").await?;
        let chain = authorize(&mut db, caller, name, &[Need::See]).await?;
        let rights = Rights::load(&mut db, caller, chain.objects(), &[]).await?;
        let manages = rights.check(chain.objects(), Need::Manage);
        let wanted = match principal {
            Some(principal) => Some(Principal::find(&mut db, principal).await?.id),
            None => None,
        };
        if wanted.is_some_and(|wanted| !rights.is(wanted)) {
            manages.clone()?;
        }
        reaching(&mut db, &chain, |id| wanted.map_or(manages.is_ok() || rights.is(id), |wanted| wanted == id)).await
    }
}

async fn reaching(db: &mut Connection, chain: &Chain, is_shown: impl Fn(PrincipalId) -> bool) -> Result<Vec<Grant>> {
    let sql = "SELECT p.id, p.name, g.privilege FROM grants g JOIN principals p ON p.id = g.principal_id \
        WHERE g.securable_id = $1 ORDER BY p.name_key, g.privilege";
    let (kind, mut grants) = (chain.last().name.kind(), Vec::new());
    for object in chain.objects().iter().skip(usize::from(kind != ObjectKind::Metastore)).rev() {
        for row in db.rows(sql, &[&object.id]).await? {
            let privilege: Privilege = row.get(2)?;
            if is_shown(row.get(0)?) && privilege.applies_to(kind) {
                grants.push(Grant { principal: row.get(1)?, privilege, on: object.name.clone() });
            }
        }
    }
    Ok(grants)
}
