//! The one scan, for every table format: files of the shared model in, rows of the table's schema out.

mod columns;
mod prune;
mod reader;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use lakewarden_catalog::{Confines, Error, Result};
use lakewarden_formats::{DataFile, Definition, Field, FileList, Naming};
use lakewarden_storage::Storage;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::RowSelection;

use crate::error::{Classify, external};
pub(crate) use reader::{FileReader, file_schema};

const CONCURRENT_DELETE_READS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub storage: Storage,
    pub definition: Arc<Definition>,
    /// Only the catalog makes these, so there is no scan without its leave.
    pub confines: Confines,
}

impl Scan {
    /// Reads `columns` of `files` in `streams` streams. One stream keeps the order of files and rows.
    pub async fn plan(&self, files: &[DataFile], columns: &[&Field], streams: usize) -> Result<Arc<dyn ExecutionPlan>> {
        self.confines.check(files).await?;
        let definition = &self.definition;
        let (stored, partitions): (Vec<_>, Vec<_>) =
            (definition.data_fields().collect(), definition.partition_fields().collect());
        let position = |column: &&Field| stored.iter().chain(&partitions).position(|known| known.name == column.name);
        let projection = columns.iter().filter_map(position).collect();
        let arrow = |fields: &[&Field]| {
            fields.iter().map(|field| Arc::new(field.to_column(Naming::Logical))).collect::<Vec<_>>()
        };
        let schema = TableSchema::builder(Arc::new(Schema::new(arrow(&stored))))
            .with_table_partition_cols(arrow(&partitions))
            .build();

        let rows: Option<u64> = files.iter().map(|file| file.rows?.checked_sub(file.deleted_rows())).sum();
        let statistics = Statistics {
            num_rows: rows.map_or(Precision::Absent, |rows| Precision::Exact(rows as usize)),
            total_byte_size: Precision::Inexact(files.iter().map(|file| file.size as usize).sum()),
            ..Statistics::new_unknown(schema.table_schema())
        };
        let parts: Vec<_> = files.iter().map(|file| self.part(file)).collect();
        let parts: Vec<_> = futures::stream::iter(parts).buffered(CONCURRENT_DELETE_READS).try_collect().await?;
        let mut groups: Vec<_> =
            parts.chunks(parts.len().div_ceil(streams).max(1)).map(|parts| FileGroup::new(parts.to_vec())).collect();
        groups.resize_with(groups.len().max(1), FileGroup::default);

        let source = ParquetSource::new(schema)
            .with_parquet_file_reader_factory(Arc::new(reader::Readers))
            .with_schema_provider(Arc::new(reader::Readers));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_expr_adapter(Some(Arc::new(columns::ColumnFinder(definition.clone()))))
            .with_projection_indices(Some(projection))
            .classify()?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    async fn part(&self, file: &DataFile) -> Result<PartitionedFile> {
        let (location, last_modified) = (file.location.key().clone(), Default::default());
        let meta = ObjectMeta { location, last_modified, size: file.size, e_tag: None, version: None };
        let value = |column| ScalarValue::try_from_array(&file.partition.value(column)?, 0).classify();
        let part = PartitionedFile::new_from_meta(meta)
            .with_partition_values(self.definition.partition_fields().map(value).collect::<Result<_>>()?)
            .with_extension(reader::StoreOf(self.storage.object_store(&file.location)?));
        let Some(deletes) = &file.deletes else { return Ok(part) };
        let deleted = deletes.positions(&self.storage, &file.location).await?;
        let rows = file.rows.filter(|rows| deleted.max().is_none_or(|last| last < *rows)).ok_or_else(|| {
            Error::damaged(
                "FAILED_READ_FILE",
                format!("The row count of {} does not cover its deleted rows.", file.location),
            )
        })?;
        let starts = [0].into_iter().chain(deleted.iter().map(|position| position as usize + 1));
        let kept = starts.zip(deleted.iter().chain([rows])).map(|(start, end)| start..end as usize);
        let selection = RowSelection::from_consecutive_ranges(kept.filter(|range| !range.is_empty()), rows as usize);
        Ok(part.with_extension(ParquetRowSelection::new(selection)))
    }
}

/// One version of a table, as the planner sees it.
#[derive(Debug)]
pub(crate) struct TableScan {
    scan: Scan,
    files: FileList,
    schema: SchemaRef,
}

impl TableScan {
    pub fn new(scan: Scan, files: FileList) -> Self {
        Self { schema: scan.definition.arrow_schema(), scan, files }
    }
}

#[async_trait]
impl TableProvider for TableScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let definition = &self.scan.definition;
        let files = prune::files_matching(state, definition, &self.files, filters).map_err(external)?;
        let columns: Vec<_> = match projection {
            Some(positions) => positions.iter().map(|position| &definition.columns[*position]).collect(),
            None => definition.columns.iter().collect(),
        };
        self.scan.plan(&files, &columns, state.config().target_partitions()).await.map_err(external)
    }
}
