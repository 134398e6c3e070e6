//! A Delta table that has been opened, so that its log is cached between calls.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::batches::ArrowSchema;
use crate::engine::Owned;
use crate::provider;
use crate::session::Session;

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Table(pub Owned<datafusion_weir::Table>);

impl Table {
    pub(crate) fn table(&self) -> Arc<dyn TableProvider> {
        Arc::new(datafusion_weir::Table::clone(&self.0))
    }
}

#[pymethods]
impl Table {
    #[getter]
    fn location(&self) -> &str {
        self.0.location()
    }

    /// The columns, as the latest call saw them.
    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(self.0.schema())
    }

    /// The capsule by which DataFusion for Python takes a table, or one `version` of it.
    fn provider<'py>(
        &self,
        py: Python<'py>,
        session: &Session,
        version: Option<u64>,
        codec: &Bound<'py, PyCapsule>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        provider::export(py, session.context()?, &self.0, version, codec)
    }
}
