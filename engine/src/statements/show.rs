//! SHOW.

use lakewarden_catalog::{Name, ObjectKind, Page, Result, TableRef};
use serde_json::json;

use crate::error::Classify;
use crate::output::{time_text, timestamp};
use crate::sql::Inspection;
use crate::{Context, Output};

impl Context<'_> {
    pub(crate) async fn inspect(&self, inspection: Inspection) -> Result<Output> {
        let (catalog, caller) = (self.catalog, self.caller);
        match inspection {
            Inspection::Children { parent, pattern } => {
                self.show_children(&parent, pattern.as_deref().unwrap_or("*")).await
            }
            Inspection::DroppedTables { schema, limit } => self.show_dropped(&schema, limit).await,
            Inspection::Grants { name, principal } => {
                let grants = catalog.list_grants(caller, &name, principal.as_deref()).await?;
                let rows = grants.iter().map(|grant| {
                    json!([
                        grant.principal,
                        grant.privilege.to_string(),
                        grant.on.kind().to_string().to_uppercase(),
                        grant.on.to_string()
                    ])
                });
                Output::of("Principal STRING, ActionType STRING, ObjectType STRING, ObjectKey STRING", rows)
            }
            Inspection::Principals(kind) => {
                Output::of("name STRING", catalog.list_principals(caller, kind).await?.into_iter().map(Into::into))
            }
            Inspection::Tokens => {
                let tokens = catalog.list_tokens(caller).await?;
                let rows = tokens.iter().map(|token| {
                    json!([token.id, token.principal, timestamp(token.created_ms), token.expires_ms.map(timestamp)])
                });
                Output::of("id STRING, principal STRING, created_at TIMESTAMP, expires_at TIMESTAMP", rows)
            }
            Inspection::Columns(table) => {
                let (_, definition) = self.definition(&table).await?;
                Output::of("col_name STRING", definition.columns.iter().map(|column| json!(column.name)))
            }
            Inspection::Properties { table, key } => self.show_properties(&table, key).await,
            Inspection::Namespace { name, is_extended } => self.describe_namespace(&name, is_extended).await,
            Inspection::Table { table, is_extended } => self.describe_table(&table, is_extended).await,
            Inspection::Detail(table) => self.describe_detail(&table).await,
            Inspection::History { table, limit } => self.describe_history(&table, limit).await,
        }
    }

    async fn show_children(&self, parent: &Name, pattern: &str) -> Result<Output> {
        let mut names = Vec::new();
        for child in self.catalog.list(self.caller, parent, &Page::ALL).await?.items {
            names.extend(matches(pattern, child.name.last())?.then_some(child.name));
        }
        match parent.kind() {
            ObjectKind::Metastore => Output::of("catalog STRING", names.iter().map(|name| json!(name.last()))),
            ObjectKind::Catalog => Output::of("databaseName STRING", names.iter().map(|name| json!(name.last()))),
            _ => {
                let rows = names.iter().map(|name| json!([name.part(ObjectKind::Schema), name.last(), false]));
                Output::of("database STRING, tableName STRING, isTemporary BOOLEAN", rows)
            }
        }
    }

    async fn show_dropped(&self, schema: &Name, limit: usize) -> Result<Output> {
        let columns =
            "catalogName schemaName tableName tableId tableType deletedAt createdAt updatedAt createdBy owner comment";
        let tables = self.catalog.dropped_tables(self.caller, schema).await?;
        let rows = tables.iter().take(limit).map(|table| {
            let (object, [catalog, schema]) =
                (&table.object, [ObjectKind::Catalog, ObjectKind::Schema].map(|kind| table.object.name.part(kind)));
            let [dropped, created, updated] =
                [object.dropped_ms, Some(object.created_ms), Some(object.updated_ms)].map(|ms| time_text(ms?));
            json!([
                catalog,
                schema,
                object.name.last(),
                object.id,
                table.table_type(),
                dropped,
                created,
                updated,
                object.created_by,
                object.owner,
                table.comment()
            ])
        });
        Output::of(&format!("{} STRING", columns.replace(' ', " STRING, ")), rows)
    }

    async fn show_properties(&self, table: &TableRef, key: Option<String>) -> Result<Output> {
        let (_, definition) = self.definition(table).await?;
        let shown = definition.properties.iter().filter(|(known, _)| key.as_ref().is_none_or(|key| key == *known));
        Output::of("key STRING, value STRING", shown.map(|property| json!(property)))
    }
}

/// Spark's patterns: `*` is any text, `|` separates alternatives, and case does not count.
fn matches(pattern: &str, name: &str) -> Result<bool> {
    use arrow::array::StringArray;
    let like = |choice: &str| choice.trim().replace('\\', "\\\\").replace('_', "\\_").replace('*', "%");
    let choices = StringArray::from_iter_values(pattern.split('|').map(like));
    Ok(pattern == "*" || arrow::compute::ilike(&StringArray::new_scalar(name), &choices).classify()?.true_count() > 0)
}
