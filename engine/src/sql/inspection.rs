//! Parsing SHOW and DESCRIBE.

use lakewarden_catalog::{Name, ObjectKind, PrincipalKind, Result};

use super::{Cursor, Inspection};

impl Cursor<'_> {
    pub fn show(&mut self) -> Result<Inspection> {
        let kinds = [PrincipalKind::User, PrincipalKind::Group, PrincipalKind::ServicePrincipal];
        if let Some(kind) = kinds.into_iter().find(|kind| self.eat(&format!("{kind}s"))) {
            Ok(Inspection::Principals(kind))
        } else if self.eat("TOKENS") {
            Ok(Inspection::Tokens)
        } else if self.eat("CATALOGS") {
            self.children(Name::metastore())
        } else if self.eat("SCHEMAS") || self.eat("DATABASES") {
            self.within(ObjectKind::Catalog).and_then(|catalog| self.children(catalog))
        } else if self.eat("TABLES DROPPED") {
            Ok(Inspection::DroppedTables { schema: self.within(ObjectKind::Schema)?, limit: self.limit()? })
        } else if self.eat("TABLES") {
            self.within(ObjectKind::Schema).and_then(|schema| self.children(schema))
        } else if self.eat("COLUMNS IN") || self.eat("COLUMNS FROM") {
            self.table().map(Inspection::Columns)
        } else if self.eat("TBLPROPERTIES") {
            let table = self.table()?;
            let key = self.eat("(").then(|| self.property_key().and_then(|key| self.expect(")").map(|()| key)));
            Ok(Inspection::Properties { table, key: key.transpose()? })
        } else if self.eat("GRANTS") || self.eat("GRANT") {
            let principal = (!self.is_at("ON")).then(|| self.principal()).transpose()?;
            self.expect("ON")?;
            Ok(Inspection::Grants { name: self.securable()?, principal })
        } else {
            self.unsupported("SHOW")
        }
    }

    /// `[{FROM | IN} name]`, the session's by default.
    fn within(&mut self, kind: ObjectKind) -> Result<Name> {
        if self.eat("FROM") || self.eat("IN") { self.name(kind) } else { self.session.qualify(kind, Vec::new()) }
    }

    fn children(&mut self, parent: Name) -> Result<Inspection> {
        let pattern = if self.eat("LIKE") { Some(self.string()?) } else { self.optional_string() };
        Ok(Inspection::Children { parent, pattern })
    }

    pub fn describe(&mut self) -> Result<Inspection> {
        if self.eat_before_name("HISTORY") {
            return Ok(Inspection::History { table: self.table()?, limit: self.limit()? });
        }
        if self.eat_before_name("DETAIL") {
            return self.table().map(Inspection::Detail);
        }
        let kind = self.object_kind().unwrap_or(ObjectKind::Table);
        let is_extended = self.eat_before_name("EXTENDED") || self.eat_before_name("FORMATTED");
        let inspection = match kind {
            ObjectKind::Table => Inspection::Table { table: self.table()?, is_extended },
            _ => Inspection::Namespace { name: self.name(kind)?, is_extended },
        };
        self.refuse(&["AS JSON"]).map(|()| inspection)
    }

    /// Takes `word` as a keyword only if a name follows, since a table may be called `history`.
    fn eat_before_name(&mut self, word: &str) -> bool {
        let is_keyword = self.eat(word);
        if is_keyword && self.peek_word().is_none() {
            self.parser.prev_token();
            return false;
        }
        is_keyword
    }
}
