//! Exposing the configuration of a COPY to Arrow files, which DataFusion's sink keeps private.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{GetExt, Statistics};
use datafusion::datasource::file_format::arrow::{ArrowFormat, ArrowFormatFactory};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{
    FileFormat, FileFormatFactory, file_type_to_format, format_as_file_type,
};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::{ObjectMeta, ObjectStore};

use crate::engine::exec::Plan;

/// Makes a COPY to Arrow files use an [`ArrowSink`].
pub(crate) fn expose_arrow_sink(copy: CopyTo) -> CopyTo {
    let format = file_type_to_format(&copy.file_type);
    match format.is_ok_and(|own| own.is::<ArrowFormatFactory>()) {
        true => CopyTo { file_type: format_as_file_type(Arc::new(ExposedArrow)), ..copy },
        false => copy,
    }
}

/// DataFusion's sink, and its configuration.
#[derive(Debug)]
pub(super) struct ArrowSink {
    original: DataSinkExec,
    pub config: FileSinkConfig,
}

#[async_trait]
impl DataSink for ArrowSink {
    fn schema(&self) -> &SchemaRef {
        self.original.sink().schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        task: &Arc<TaskContext>,
    ) -> Result<u64> {
        self.original.sink().write_all(rows, task).await
    }
}

impl DisplayAs for ArrowSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.original.sink().fmt_as(format, f)
    }
}

/// DataFusion's Arrow format, with its sink wrapped. It is its own factory.
#[derive(Debug)]
struct ExposedArrow;

impl GetExt for ExposedArrow {
    fn get_ext(&self) -> String {
        ArrowFormat.get_ext()
    }
}

impl FileFormatFactory for ExposedArrow {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        Ok(Arc::new(Self))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Self)
    }
}

#[async_trait]
impl FileFormat for ExposedArrow {
    async fn create_writer_physical_plan(
        &self,
        input: Plan,
        state: &dyn Session,
        config: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Plan> {
        let (rows, own_order) = (Arc::clone(&input), order.clone());
        let plan = ArrowFormat.create_writer_physical_plan(rows, state, config.clone(), own_order);
        let plan = plan.await?;
        let Some(original) = plan.downcast_ref::<DataSinkExec>().cloned() else { return Ok(plan) };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(ArrowSink { original, config }), order)))
    }

    fn get_ext(&self) -> String {
        ArrowFormat.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        ArrowFormat.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        ArrowFormat.compression_type()
    }

    async fn infer_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        objects: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        ArrowFormat.infer_schema(state, store, objects).await
    }

    async fn infer_stats(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        object: &ObjectMeta,
    ) -> Result<Statistics> {
        ArrowFormat.infer_stats(state, store, schema, object).await
    }

    async fn create_physical_plan(
        &self,
        state: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Plan> {
        ArrowFormat.create_physical_plan(state, scan).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        ArrowFormat.file_source(schema)
    }
}
