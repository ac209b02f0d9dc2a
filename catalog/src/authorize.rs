//! The one authorizer. Nothing is allowed by default, and every answer is read from the metastore.

use std::collections::HashSet;

use crate::db::Connection;
use crate::ids::PrincipalId;
use crate::securable::{Chain, Object, State};
use crate::{Caller, Error, ErrorKind, Name, ObjectId, ObjectKind, Privilege, Result};

/// What an operation asks of its caller on one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// To know that it exists and how it is defined.
    See,
    /// These privileges, and the use of the object's catalog and schema.
    Holds(&'static [Privilege]),
    /// Its ownership, an ancestor's, or MANAGE.
    Manage,
    /// Like `Manage`, but MANAGE counts only from above.
    Undrop,
    /// Ownership of the metastore.
    Admin,
}

impl Need {
    pub const SELECT: Self = Self::Holds(&[Privilege::Select]);
    pub const MODIFY: Self = Self::Holds(&[Privilege::Modify]);
    pub const WRITE: Self = Self::Holds(&[Privilege::Modify, Privilege::Select]);
    pub const CREATE_TABLE: Self = Self::Holds(&[Privilege::CreateTable]);

    /// What creating an object of `kind` needs on its parent.
    pub fn to_create(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Metastore | ObjectKind::Catalog => Self::Holds(&[Privilege::CreateCatalog]),
            ObjectKind::Schema => Self::Holds(&[Privilege::CreateSchema]),
            ObjectKind::Table => Self::CREATE_TABLE,
        }
    }
}

/// A caller's groups, and their grants on some objects.
pub(crate) struct Rights<'a> {
    caller: &'a Caller,
    principals: HashSet<PrincipalId>,
    grants: HashSet<(ObjectId, Privilege)>,
}

/// Finds `name` and checks `needs` on it.
pub(crate) async fn authorize(db: &mut Connection, caller: &Caller, name: &Name, needs: &[Need]) -> Result<Chain> {
    let chain = Chain::resolve(db, name).await?;
    let rights = Rights::load(db, caller, chain.objects(), &[]).await?;
    let found = chain.objects().len() - 1;
    if found < name.parts().len() {
        // Whether a name exists is told only to those who may look inside its parent.
        if rights.manages(chain.objects()).is_err() {
            rights.uses(chain.objects())?;
        }
        return Err(name.prefix(found + 1).not_found());
    }
    needs.iter().try_for_each(|need| rights.check(chain.objects(), *need))?;
    Ok(chain)
}

/// Like [`authorize`], for an active table known by its id.
pub(crate) async fn authorize_table(
    db: &mut Connection,
    caller: &Caller,
    id: ObjectId,
    needs: &[Need],
) -> Result<Chain> {
    let is_live_table =
        |chain: &Chain| chain.last().state == State::Active && chain.last().name.kind() == ObjectKind::Table;
    let chain = Chain::of(db, id).await?.filter(is_live_table).ok_or_else(|| no_such_table(id))?;
    require(db, caller, chain.objects(), needs).await?;
    Ok(chain)
}

pub(crate) async fn require(db: &mut Connection, caller: &Caller, path: &[Object], needs: &[Need]) -> Result<()> {
    let rights = Rights::load(db, caller, path, &[]).await?;
    needs.iter().try_for_each(|need| rights.check(path, *need))
}

pub(crate) async fn require_admin(db: &mut Connection, caller: &Caller) -> Result<()> {
    authorize(db, caller, &Name::metastore(), &[Need::Admin]).await.map(drop)
}

pub(crate) fn no_such_table(id: ObjectId) -> Error {
    let message = format!("The table with id {id} does not exist, or has been dropped.");
    Error::new(ErrorKind::NotFound, "TABLE_OR_VIEW_NOT_FOUND", message)
}

impl<'a> Rights<'a> {
    /// Enough to decide about `path`, and about each of `children` at its end.
    pub async fn load(db: &mut Connection, caller: &'a Caller, path: &[Object], children: &[Object]) -> Result<Self> {
        let sql = "WITH RECURSIVE me (id) AS (SELECT id FROM principals WHERE id = $1 UNION \
            SELECT group_id FROM memberships JOIN me ON member_id = me.id) \
            SELECT me.id, g.securable_id, g.privilege FROM me \
            LEFT JOIN grants g ON g.principal_id = me.id AND g.securable_id IN ({?})";
        let ids: Vec<_> = path.iter().chain(children).map(|object| object.id).collect();
        let mut rights = Self { caller, principals: HashSet::new(), grants: HashSet::new() };
        for row in db.rows_for(sql, &[&caller.id], &ids).await? {
            rights.principals.insert(row.get(0)?);
            rights.grants.extend(row.optional(1)?.zip(row.optional(2)?));
        }
        Ok(rights)
    }

    pub fn is(&self, principal: PrincipalId) -> bool {
        self.principals.contains(&principal)
    }

    /// `path` runs from the metastore to the object in question.
    pub fn check(&self, path: &[Object], need: Need) -> Result<()> {
        let Some((object, parents)) = path.split_last() else { return Err(Error::internal("No object to authorize.")) };
        match need {
            Need::Admin if self.is(path[0].owner_id) => Ok(()),
            Need::Admin => Err(self.refusal("ownership", &path[0])),
            Need::Manage => self.manages(path),
            Need::Undrop if self.owns_any(path) => Ok(()),
            Need::Undrop => self.uses(parents).and_then(|()| self.require(parents, Privilege::Manage)),
            Need::Holds(privileges) => {
                self.uses(path)?;
                privileges.iter().try_for_each(|privilege| self.require(path, *privilege))
            }
            Need::See if parents.is_empty() || self.manages(path).is_ok() => Ok(()),
            Need::See => {
                self.uses(parents)?;
                let kind = object.name.kind();
                let has_any =
                    Privilege::every().any(|privilege| privilege.applies_to(kind) && self.holds(path, privilege));
                if has_any { Ok(()) } else { self.require(path, usage(kind).unwrap_or(Privilege::Select)) }
            }
        }
    }

    fn manages(&self, path: &[Object]) -> Result<()> {
        if self.owns_any(path) {
            return Ok(());
        }
        self.uses(&path[..path.len() - 1])?;
        self.require(path, Privilege::Manage)
    }

    /// Owning an object counts only for a caller who may use what contains it.
    fn owns_any(&self, path: &[Object]) -> bool {
        path.iter().enumerate().any(|(level, object)| self.is(object.owner_id) && self.uses(&path[..level]).is_ok())
    }

    /// USE CATALOG and USE SCHEMA, on whichever of the two `path` includes.
    fn uses(&self, path: &[Object]) -> Result<()> {
        path.iter().enumerate().try_for_each(|(level, object)| {
            usage(object.name.kind()).map_or(Ok(()), |privilege| self.require(&path[..=level], privilege))
        })
    }

    fn require(&self, path: &[Object], privilege: Privilege) -> Result<()> {
        if self.holds(path, privilege) { Ok(()) } else { Err(self.refusal(privilege, &path[path.len() - 1])) }
    }

    /// Grants flow down from catalogs and schemas. Ownership does not, and neither do grants on the metastore.
    fn holds(&self, path: &[Object], privilege: Privilege) -> bool {
        let is_granted = |object: &Object| {
            Privilege::every().any(|granted| granted.covers(privilege) && self.grants.contains(&(object.id, granted)))
        };
        match path {
            [] => false,
            [.., object] if self.is(object.owner_id) => true,
            [metastore] => is_granted(metastore),
            [_, below @ ..] => below.iter().any(is_granted),
        }
    }

    fn refusal(&self, what: impl std::fmt::Display, object: &Object) -> Error {
        let (caller, name, owner) = (&self.caller.name, object.name.described(), &object.owner);
        let message = format!("{caller} lacks {what} on {name}. Its owner, {owner}, can grant it.");
        Error::new(ErrorKind::Denied, "INSUFFICIENT_PERMISSIONS", message)
    }
}

fn usage(kind: ObjectKind) -> Option<Privilege> {
    match kind {
        ObjectKind::Catalog => Some(Privilege::UseCatalog),
        ObjectKind::Schema => Some(Privilege::UseSchema),
        ObjectKind::Metastore | ObjectKind::Table => None,
    }
}
