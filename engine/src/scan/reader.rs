//! Fetching a Parquet file's bytes, and the Arrow types that its columns are decoded to.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetFileReaderFactory, ParquetFileSchemaProvider};
use datafusion::error::Result as PlanResult;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use lakewarden_catalog::Error;
use lakewarden_formats::{Naming, Type};
use object_store::ObjectStore;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;

use crate::error::external;

/// The first request fetches this much of a file's end, which for a small file is all of it.
const TAIL_BYTES: u64 = 512 << 10;

/// Each file carries its own store, since a clone's files may be in several.
pub(super) struct StoreOf(pub Arc<dyn ObjectStore>);

#[derive(Debug)]
pub(super) struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _stream: usize,
        file: PartitionedFile,
        _hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> PlanResult<Box<dyn AsyncFileReader + Send>> {
        let store =
            file.extension::<StoreOf>().ok_or_else(|| external(Error::internal("A file has lost its store.")))?;
        Ok(Box::new(FileReader::new(store.0.clone(), file.object_meta.location.clone(), file.object_meta.size)))
    }
}

impl ParquetFileSchemaProvider for Readers {
    fn schema(&self, parquet: &SchemaDescriptor) -> PlanResult<SchemaRef> {
        Ok(Arc::new(file_schema(parquet)?))
    }
}

/// Goes by Parquet's own types and field ids, whatever Arrow schema a writer left in the footer.
pub(crate) fn file_schema(parquet: &SchemaDescriptor) -> Result<Schema> {
    // INT96 is decoded to microseconds, since nanoseconds reach only from 1677 to 2262.
    fn retype(field: &FieldRef, leaves: &mut impl Iterator<Item = PhysicalType>) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Struct(members) => {
                DataType::Struct(members.iter().map(|member| retype(member, leaves)).collect())
            }
            DataType::List(element) => DataType::List(retype(element, leaves)),
            DataType::Map(entries, is_sorted) => DataType::Map(retype(entries, leaves), *is_sorted),
            _ if leaves.next() == Some(PhysicalType::INT96) => Type::Timestamp.to_arrow(Naming::Logical),
            _ => return field.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type))
    }
    let mut leaves = parquet.columns().iter().map(|column| column.physical_type());
    let column = |field: &FieldRef| match retype(field, &mut leaves) {
        text if *text.data_type() == DataType::Utf8 => Arc::new(Field::clone(&text).with_data_type(DataType::Utf8View)),
        other => other,
    };
    Ok(Schema::new(parquet_to_arrow_schema(parquet, None)?.fields().iter().map(column).collect::<Vec<_>>()))
}

pub(crate) struct FileReader {
    store: Arc<dyn ObjectStore>,
    key: Path,
    size: u64,
    tail: Option<Bytes>,
}

impl FileReader {
    pub fn new(store: Arc<dyn ObjectStore>, key: Path, size: u64) -> Self {
        Self { store, key, size, tail: None }
    }

    async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.store.get_ranges(&self.key, ranges).await.map_err(|error| ParquetError::General(error.to_string()))
    }

    async fn ranges(&mut self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let start = self.size.saturating_sub(TAIL_BYTES);
        if self.tail.is_none() {
            self.tail = self.fetch(std::slice::from_ref(&(start..self.size))).await?.pop();
        }
        let tail = self.tail.clone().unwrap_or_default();
        let is_held = |range: &Range<u64>| {
            start <= range.start && range.start <= range.end && range.end - start <= tail.len() as u64
        };
        if !ranges.iter().all(is_held) {
            return self.fetch(&ranges).await;
        }
        Ok(ranges
            .iter()
            .map(|range| tail.slice((range.start - start) as usize..(range.end - start) as usize))
            .collect())
    }
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.ranges(vec![range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.ranges(ranges).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move {
            let (size, key) = (self.size, self.key.clone());
            let footer = ParquetMetaDataReader::new().load_and_finish(self, size).await;
            footer.map(Arc::new).map_err(|error| ParquetError::General(format!("/{key} cannot be read: {error}")))
        }
        .boxed()
    }
}
