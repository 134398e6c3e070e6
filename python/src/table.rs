//! A table that has been opened, so that a Delta table's log is cached between calls.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion_weir::IcebergTable;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::batches::ArrowSchema;
use crate::engine::Owned;
use crate::error::only_for_delta;
use crate::provider;
use crate::session::Session;

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Table(pub Owned<Opened>);

#[derive(Clone)]
pub(crate) enum Opened {
    Delta(datafusion_weir::Table),
    Iceberg(IcebergTable),
}

impl Table {
    pub(crate) fn table(&self) -> Arc<dyn TableProvider> {
        match &*self.0 {
            Opened::Delta(table) => Arc::new(table.clone()),
            Opened::Iceberg(table) => table.provider(),
        }
    }

    /// The table, for what only a Delta table can do.
    pub(crate) fn delta(&self) -> PyResult<&datafusion_weir::Table> {
        match &*self.0 {
            Opened::Delta(table) => Ok(table),
            Opened::Iceberg(table) => Err(only_for_delta(table.location())),
        }
    }
}

#[pymethods]
impl Table {
    #[getter]
    fn location(&self) -> &str {
        match &*self.0 {
            Opened::Delta(table) => table.location(),
            Opened::Iceberg(table) => table.location(),
        }
    }

    #[getter]
    fn is_iceberg(&self) -> bool {
        matches!(*self.0, Opened::Iceberg(_))
    }

    /// The columns, as the latest call saw them.
    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(self.table().schema())
    }

    /// The capsule by which DataFusion for Python takes a table, or one `version` of it.
    fn provider<'py>(
        &self,
        py: Python<'py>,
        session: &Session,
        version: Option<u64>,
        codec: &Bound<'py, PyCapsule>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        provider::export(py, session.context()?, self.delta()?, version, codec)
    }
}
