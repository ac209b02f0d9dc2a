//! The tables that a query names: found in its text, opened through the gate, and handed to the planner.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableFactor, TableVersion, Visit, Visitor};
use lakewarden_catalog::{Confines, Error, ObjectKind, ReadableTable, Result, TableRef};
use lakewarden_formats::Snapshot;
use lakewarden_storage::Storage;

use super::spelling::Spelling;
use crate::error::{Classify, external};
use crate::scan::{Scan, TableScan};
use crate::sql::{AsOf, PathFormat, Query, path_reference};
use crate::{Context, Output};

/// A name as written, with the version asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(Vec<String>, Option<String>);

pub(super) struct Reference {
    parts: Vec<String>,
    as_of: Option<AsOf>,
}

pub(super) enum Source {
    Files(Arc<Snapshot>, Confines),
    Rows(Output),
}

/// A name that cannot be opened may turn out to be a WITH clause's, so its error waits until the planner asks.
pub(super) type Sources = Vec<(Key, Result<Source>)>;

impl Key {
    fn new(name: &ObjectName, version: Option<&TableVersion>) -> Self {
        let fold = |part: String| if part.contains('/') { part } else { part.to_lowercase() };
        Self(parts(name).into_iter().map(fold).collect(), version.map(|version| version.to_string().to_lowercase()))
    }
}

fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), |ident| ident.value.clone())).collect()
}

/// Returns the statement with the tables that it names.
pub(super) fn references(ast: Box<ast::Statement>) -> Result<(Box<ast::Statement>, Vec<(Key, Reference)>)> {
    struct Finder(Vec<(Key, Reference)>);

    impl Visitor for Finder {
        type Break = Error;

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
            match reference(factor) {
                Err(error) => return ControlFlow::Break(error),
                Ok(found) => self.0.extend(found.filter(|(key, _)| self.0.iter().all(|(known, _)| known != key))),
            }
            ControlFlow::Continue(())
        }
    }

    let mut finder = Finder(Vec::new());
    ast.visit(&mut finder).break_value().map_or(Ok((ast, finder.0)), Err)
}

fn reference(factor: &TableFactor) -> Result<Option<(Key, Reference)>> {
    let TableFactor::Table { name, args, version, sample, with_hints, partitions, with_ordinality, .. } = factor else {
        return Ok(None);
    };
    let unsupported = || Error::unsupported(format!("The table reference {factor}"));
    if sample.is_some() || *with_ordinality || !with_hints.is_empty() || !partitions.is_empty() {
        return Err(unsupported());
    }
    let as_of = match version {
        None => None,
        Some(TableVersion::VersionAsOf(number)) if args.is_none() => Some(AsOf::Version(
            number.to_string().parse().map_err(|_| Error::invalid_value(format!("{number} is not a version.")))?,
        )),
        Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time)) if args.is_none() => {
            Some(AsOf::Timestamp(Box::new(time.clone())))
        }
        Some(_) => return Err(unsupported()),
    };
    Ok(args.is_none().then(|| (Key::new(name, version.as_ref()), Reference { parts: parts(name), as_of })))
}

impl Context<'_> {
    pub(super) async fn open_sources(
        &self,
        references: Vec<(Key, Reference)>,
        given: Vec<Output>,
    ) -> (Sources, Vec<ReadableTable>) {
        let key = |position| Key(vec![Query::embedded_name(position)], None);
        let mut sources: Sources =
            given.into_iter().zip(0..).map(|(rows, at)| (key(at), Ok(Source::Rows(rows)))).collect();
        let mut tables = Vec::new();
        for (key, reference) in references {
            if sources.iter().all(|(known, _)| *known != key) {
                sources.push((key, self.open_source(reference, &mut tables).await));
            }
        }
        (sources, tables)
    }

    async fn open_source(&self, reference: Reference, opened: &mut Vec<ReadableTable>) -> Result<Source> {
        let table = match path_reference(&reference.parts)? {
            Some((PathFormat::Parquet, _)) if reference.as_of.is_some() => {
                return Err(Error::unsupported("Time travel on Parquet files"));
            }
            Some((PathFormat::Parquet, path)) => return self.open_parquet(path).await,
            Some((PathFormat::Table(format), path)) => TableRef::Path(format, path.to_owned()),
            None => TableRef::Name(self.session.qualify(ObjectKind::Table, reference.parts)?),
        };
        let table = self.catalog.read_table(self.caller, &table, self.resolve_as_of(reference.as_of).await?).await?;
        // One table under two spellings is still read at one version.
        let same = opened
            .iter()
            .find(|other| other.snapshot.root == table.snapshot.root && other.at == table.at)
            .unwrap_or(&table);
        let source = Source::Files(same.snapshot.clone(), same.confines());
        opened.push(table);
        Ok(source)
    }
}

#[derive(Debug)]
struct Planner(HashMap<Key, Result<Arc<dyn TableProvider>>>);

pub(super) fn planner(sources: Sources, spelling: &Spelling, storage: &Storage) -> Arc<dyn RelationPlanner> {
    let provider = |source: Source| -> Result<Arc<dyn TableProvider>> {
        match source {
            Source::Files(snapshot, confines) => {
                let definition = Arc::new(spelling.definition(&snapshot.definition));
                Ok(Arc::new(TableScan::new(
                    Scan { storage: storage.clone(), definition, confines },
                    snapshot.files.clone(),
                )))
            }
            Source::Rows(rows) => {
                let rows = spelling.rows(rows)?;
                Ok(Arc::new(MemTable::try_new(rows.schema, vec![rows.batches]).classify()?))
            }
        }
    };
    Arc::new(Planner(sources.into_iter().map(|(key, source)| (key, source.and_then(provider))).collect()))
}

impl RelationPlanner for Planner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> PlanResult<RelationPlanning> {
        let TableFactor::Table { name, alias, args: None, version, .. } = &relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let key = Key::new(name, version.as_ref());
        let reference = match key.0.as_slice() {
            [_, _, _, _, ..] => TableReference::bare(name.to_string()),
            _ => context.object_name_to_table_reference(name.clone())?,
        };
        if context.get_cte(&reference).is_some() {
            return match version {
                Some(_) => Err(external(Error::unsupported(format!("Time travel on the WITH query {name}")))),
                None => Ok(RelationPlanning::Original(Box::new(relation))),
            };
        }
        let missing = Err(Error::unsupported(format!("Reading {name} at this place in a statement")));
        let provider = self.0.get(&key).unwrap_or(&missing).clone().map_err(external)?;
        let plan = LogicalPlanBuilder::scan(reference, provider_as_source(provider), None)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}
