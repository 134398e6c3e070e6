//! Describing a function so that another process finds or makes the very same one.
//!
//! A name is not enough: analysis gives Weir's functions state, and puts them in the place of
//! DataFusion's under the same names. A host's own function has no description, so whatever calls
//! one stays in that host's process.

use std::sync::{Arc, LazyLock};

use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use serde::{Deserialize, Serialize};

use super::assign::Assign;
use super::cast::Conversion;
use super::expr::InUtc;
use super::functions::{
    self, AggregateRepair, CheckedSum, Expanding, KernelCodec, NullLists, Repaired,
};

static STOCK_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);
static SPARK_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(datafusion_spark::all_default_scalar_functions);
static STOCK_AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(SessionStateDefaults::default_aggregate_functions);

/// The scalar functions that every process has.
pub(crate) struct KnownFunctions {
    kernels: Vec<KernelCodec>,
    named: Vec<Arc<ScalarUDF>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ScalarSpec {
    Named(String),
    /// A function of `datafusion-spark`, which may have the name of one of DataFusion's.
    Spark(String),
    Kernel {
        kind: String,
        state: serde_json::Value,
    },
    Expanding {
        function: Box<Self>,
        calls_at_once: usize,
    },
    NullLists(Box<Self>),
}

impl KnownFunctions {
    /// DataFusion's functions and those of analysis, and some more.
    pub(crate) fn with(kernels: &[KernelCodec], named: &[Arc<ScalarUDF>]) -> Self {
        let own = [
            KernelCodec::of::<Assign>(),
            KernelCodec::of::<Conversion>(),
            KernelCodec::of::<InUtc>(),
        ];
        Self {
            kernels: [functions::KERNELS, &own, kernels].concat(),
            named: [&STOCK_SCALARS[..], named].concat(),
        }
    }

    pub(crate) fn describe(&self, function: &ScalarUDF) -> Result<ScalarSpec> {
        if let Some((inner, calls_at_once)) = Expanding::inside(function) {
            return Ok(ScalarSpec::Expanding {
                function: Box::new(self.describe(inner)?),
                calls_at_once,
            });
        } else if let Some(inner) = NullLists::inside(function) {
            return Ok(ScalarSpec::NullLists(Box::new(self.describe(inner)?)));
        }
        for codec in &self.kernels {
            if let Some(state) = (codec.encode)(function) {
                return Ok(ScalarSpec::Kernel { kind: (codec.kind)().to_owned(), state });
            }
        }
        let (name, is_known) = (function.name().to_owned(), |own: &Arc<_>| **own == *function);
        if self.named.iter().any(is_known) {
            Ok(ScalarSpec::Named(name))
        } else if SPARK_SCALARS.iter().any(is_known) {
            Ok(ScalarSpec::Spark(name))
        } else {
            not_impl_err!("workers do not have the function {name}")
        }
    }

    /// Undoes [`Self::describe`]. Checks on the size of a result go by `memory_limit`.
    pub(crate) fn make(&self, spec: ScalarSpec, memory_limit: usize) -> Result<Arc<ScalarUDF>> {
        match spec {
            ScalarSpec::Expanding { function, calls_at_once } => {
                let function = self.make(*function, memory_limit)?;
                Ok(Expanding::around(function, calls_at_once.max(1), memory_limit))
            }
            ScalarSpec::NullLists(inner) => Ok(NullLists::repair(self.make(*inner, memory_limit)?)),
            ScalarSpec::Kernel { kind, state } => {
                let codec = self.kernels.iter().find(|codec| (codec.kind)() == kind);
                let function = codec.and_then(|codec| (codec.decode)(state));
                function.map(Arc::new).ok_or_else(|| internal_datafusion_err!("no kernel {kind}"))
            }
            ScalarSpec::Named(name) => find_scalar(&self.named, &name),
            ScalarSpec::Spark(name) => find_scalar(&SPARK_SCALARS, &name),
        }
    }
}

fn find_scalar(functions: &[Arc<ScalarUDF>], name: &str) -> Result<Arc<ScalarUDF>> {
    match functions.iter().find(|own| own.name() == name) {
        Some(function) => Ok(Arc::clone(function)),
        None => not_impl_err!("the worker was built without the function {name}"),
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum AggregateSpec {
    Named(String),
    CheckedSum,
    Repaired(Box<Self>, AggregateRepair),
}

impl AggregateSpec {
    pub(crate) fn of(function: &AggregateUDF) -> Result<Self> {
        if let Some(Repaired { original, repair }) = function.inner().downcast_ref() {
            Ok(Self::Repaired(Box::new(Self::of(original)?), *repair))
        } else if function.inner().is::<CheckedSum>() {
            Ok(Self::CheckedSum)
        } else if STOCK_AGGREGATES.iter().any(|known| **known == *function) {
            Ok(Self::Named(function.name().to_owned()))
        } else {
            not_impl_err!("workers do not have the function {}", function.name())
        }
    }

    pub(crate) fn make(&self) -> Result<Arc<AggregateUDF>> {
        match self {
            Self::CheckedSum => Ok(Arc::new(CheckedSum::default().into())),
            Self::Repaired(original, repair) => {
                Ok(Arc::new(Repaired { original: original.make()?, repair: *repair }.into()))
            }
            Self::Named(name) => match STOCK_AGGREGATES.iter().find(|own| own.name() == name) {
                Some(function) => Ok(Arc::clone(function)),
                None => not_impl_err!("the worker was built without the function {name}"),
            },
        }
    }
}
