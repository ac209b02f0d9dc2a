//! Statements that are one call to the catalog.

use lakewarden_catalog::{ErrorKind, Result};
use serde_json::json;

use crate::sql::Governance;
use crate::{Context, Output};

impl Context<'_> {
    pub(super) async fn govern(&self, statement: Governance) -> Result<Output> {
        let (catalog, caller) = (self.catalog, self.caller);
        match statement {
            Governance::CreateNamespace { name, settings, if_not_exists } => {
                tolerating(
                    if_not_exists,
                    ErrorKind::AlreadyExists,
                    catalog.create_namespace(caller, &name, settings).await,
                )?;
            }
            Governance::Alter { name, settings } => drop(catalog.alter(caller, &name, settings).await?),
            Governance::Drop { name, mode, if_exists } => {
                tolerating(if_exists, ErrorKind::NotFound, catalog.drop(caller, &name, mode).await)?;
            }
            Governance::Undrop(which) => drop(catalog.undrop_table(caller, &which).await?),
            Governance::ChangeGrants { name, change } => drop(catalog.change_grants(caller, &name, &[change]).await?),
            Governance::CreatePrincipal { kind, name, if_not_exists } => {
                tolerating(
                    if_not_exists,
                    ErrorKind::AlreadyExists,
                    catalog.create_principal(caller, kind, &name).await,
                )?;
            }
            Governance::DropPrincipal { kind, name, if_exists } => {
                tolerating(if_exists, ErrorKind::NotFound, catalog.drop_principal(caller, kind, &name).await)?;
            }
            Governance::AlterGroup { group, kind, member, is_added: true } => {
                catalog.add_member(caller, &group, kind, &member).await?
            }
            Governance::AlterGroup { group, kind, member, .. } => {
                catalog.remove_member(caller, &group, kind, &member).await?
            }
            Governance::CreateToken { principal, lifetime } => {
                let (id, token) = catalog.create_token(caller, &principal, lifetime).await?;
                return Output::of("token STRING, id STRING", [json!([token, id])]);
            }
            Governance::DropToken(id) => catalog.drop_token(caller, id).await?,
        }
        Ok(Output::none())
    }
}

/// IF EXISTS and IF NOT EXISTS.
fn tolerating<T>(is_tolerant: bool, kind: ErrorKind, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if !is_tolerant || error.kind != kind => Err(error),
        _ => Ok(()),
    }
}
