//! Case-insensitive names on a planner that compares them exactly.
//!
//! Each name gets one spelling for the length of a query: a table column's if there is one, else the first in the
//! text. Tables and text are both rewritten to it, and the result's aliases get their own spelling back.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, Ident, ObjectNamePart, SelectItem, SetExpr, Statement, TableFactor,
    Value, VisitorMut,
};
use lakewarden_catalog::Result;
use lakewarden_formats::{Definition, Field};

use super::relations::{Source, Sources};
use crate::Output;
use crate::error::Classify;

#[derive(Default)]
pub(super) struct Spelling {
    /// By lower-case name.
    chosen: HashMap<String, String>,
    aliases: Vec<String>,
}

impl Spelling {
    pub fn of(sources: &Sources, statement: &Statement) -> Self {
        let mut columns = Vec::new();
        for (_, source) in sources {
            match source {
                Ok(Source::Files(snapshot, _)) => columns.extend(snapshot.definition.columns.iter().cloned()),
                Ok(Source::Rows(rows)) => {
                    columns.extend(rows.schema.fields().iter().flat_map(|field| Field::from_arrow(field)))
                }
                Err(_) => {}
            }
        }
        let mut spelling = Self::default();
        columns.iter().for_each(|column| drop(spelling.choose(&column.name)));
        columns.iter_mut().for_each(|column| column.edit_named(&mut |member| drop(spelling.choose(&member.name))));
        if let Statement::Query(query) = statement {
            spelling.aliases = aliases(&query.body);
        }
        spelling
    }

    fn choose(&mut self, name: &str) -> String {
        self.chosen.entry(name.to_lowercase()).or_insert_with(|| name.to_owned()).clone()
    }

    fn spelled(&self, name: &str) -> String {
        self.chosen.get(&name.to_lowercase()).map_or(name, String::as_str).to_owned()
    }

    pub fn definition(&self, definition: &Definition) -> Definition {
        let mut definition = definition.clone();
        for column in &mut definition.columns {
            column.edit_named(&mut |field| {
                let old = std::mem::replace(&mut field.name, String::new());
                field.name = self.spelled(&old);
                field.physical_name.get_or_insert(old);
            });
        }
        definition.partition_columns.iter_mut().for_each(|name| *name = self.spelled(name));
        definition
    }

    pub fn rows(&self, rows: Output) -> Result<Output> {
        let schema = renamed(&rows.schema, |name| self.spelled(name));
        let batches =
            rows.batches.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()).classify());
        Ok(Output { batches: batches.collect::<Result<_>>()?, schema, ..rows })
    }

    pub fn restore(&self, schema: &Schema) -> SchemaRef {
        renamed(schema, |name| {
            self.aliases.iter().find(|alias| self.spelled(alias) == name).map_or(name, |alias| alias).to_owned()
        })
    }
}

fn renamed(schema: &Schema, rename: impl Fn(&str) -> String) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_name(rename(field.name())));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn aliases(mut body: &SetExpr) -> Vec<String> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => {
                let alias = |item: &SelectItem| match item {
                    SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
                    _ => None,
                };
                return select.projection.iter().filter_map(alias).collect();
            }
            _ => return Vec::new(),
        };
    }
}

impl VisitorMut for Spelling {
    type Break = ();

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
        let is_path = ident.value.contains('/') && !self.chosen.contains_key(&ident.value.to_lowercase());
        if !is_path {
            ident.value = self.choose(&ident.value);
        }
        ControlFlow::Continue(())
    }

    /// Table functions are registered in lower case.
    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(_), .. } = factor
            && let [ObjectNamePart::Identifier(function)] = name.0.as_mut_slice()
        {
            function.value.make_ascii_lowercase();
        }
        ControlFlow::Continue(())
    }

    /// A number with a point is a decimal, but one with an exponent is a double.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(literal) = expr
            && let Value::Number(digits, _) = &literal.value
            && digits.contains(['e', 'E'])
        {
            let (text, data_type) =
                (Expr::value(Value::SingleQuotedString(digits.clone())), DataType::Double(ExactNumberInfo::None));
            *expr = Expr::Cast { kind: CastKind::Cast, expr: Box::new(text), data_type, format: None };
        }
        ControlFlow::Continue(())
    }
}
