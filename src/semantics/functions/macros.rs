//! Macros: functions that are defined by the expression that a call stands for.
//!
//! Analysis replaces each call with its expansion, and analyzes that. So a macro follows Weir's
//! rules for types, zones and overflow, and means the same in a query and in a table's constraint.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast, ident, lit,
};
use itertools::Itertools;

use crate::error::error;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::semantics::coercion::Purpose;
use crate::semantics::context::Semantics;
use crate::semantics::utils::literal_text;
use crate::zone::Zone;

type Expand = dyn Fn(&Call) -> Result<Expr> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Macro {
    name: &'static str,
    /// Its arguments in words, which follow "takes" in an error.
    takes: &'static str,
    expand: Arc<Expand>,
    signature: Signature,
}

/// A call of a macro, whose arguments have been analyzed.
pub(crate) struct Call<'a> {
    function: &'a Macro,
    analyzer: &'a ExprAnalyzer<'a>,
    pub args: Vec<Expr>,
    pub types: Vec<DataType>,
}

impl Macro {
    pub(crate) fn udf(
        name: &'static str,
        takes: &'static str,
        expand: impl Fn(&Call) -> Result<Expr> + Send + Sync + 'static,
    ) -> Arc<ScalarUDF> {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(Self { name, takes, expand: Arc::new(expand), signature }.into())
    }

    pub(crate) fn behind(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }

    fn call(&self, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(self.clone()).call(args)
    }
}

impl ExprAnalyzer<'_> {
    pub(super) fn expand(&self, function: &Macro, args: Vec<Expr>) -> Result<Expr> {
        let types = args.iter().map(|own| self.type_of(own)).try_collect()?;
        let expansion = (function.expand)(&Call { function, analyzer: self, args, types })?;
        expansion.rewrite(&mut &*self).data()
    }
}

impl Call<'_> {
    pub(crate) fn name(&self) -> &'static str {
        self.function.name
    }

    pub(crate) fn zone(&self) -> Zone {
        self.analyzer.zone().clone()
    }

    pub(crate) fn memory_limit(&self) -> usize {
        self.analyzer.plans.semantics.memory_limit
    }

    /// The error for arguments that the macro does not take.
    pub(crate) fn misuse(&self) -> DataFusionError {
        let (Macro { name, takes, .. }, types) = (self.function, self.types.iter().join(", "));
        error!(InvalidInput, "{name} takes {takes}, and was given ({types})")
    }

    /// The arguments, if there are exactly `N`.
    pub(crate) fn exactly<const N: usize>(&self) -> Result<[Expr; N]> {
        self.args.clone().try_into().map_err(|_| self.misuse())
    }

    /// An argument as the type `to`, if its own type is `Null` or one that `accepts` takes.
    pub(crate) fn argument_as(
        &self,
        at: usize,
        accepts: fn(&DataType) -> bool,
        to: DataType,
    ) -> Result<Expr> {
        let kind = match self.types.get(at).ok_or_else(|| self.misuse())? {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        if kind.is_null() || accepts(kind) {
            Ok(cast(self.args[at].clone(), to))
        } else {
            Err(self.misuse())
        }
    }

    pub(crate) fn text(&self, at: usize) -> Result<Expr> {
        self.argument_as(at, DataType::is_string, DataType::Utf8View)
    }

    /// An argument that is a whole number, or text as the shell's parameters are.
    pub(crate) fn integer(&self, at: usize, to: DataType) -> Result<Expr> {
        let is_whole = |kind: &DataType| {
            kind.is_integer() || kind.is_string() || matches!(kind, DataType::Decimal128(_, 0))
        };
        self.argument_as(at, is_whole, to)
    }

    /// The text of an argument that must be a literal.
    pub(crate) fn literal(&self, at: usize) -> Result<&str> {
        self.args.get(at).and_then(literal_text).ok_or_else(|| self.misuse())
    }

    /// The type that the arguments which are numbers have in common.
    pub(super) fn common_number_type(&self) -> Result<DataType> {
        let operands: Vec<_> =
            self.args.iter().map(|own| self.analyzer.operand(own)).try_collect()?;
        let numbers = Vec::from_iter(operands.into_iter().filter(|own| own.kind.is_numeric()));
        let common = self.analyzer.plans.semantics.common_type(&numbers, Purpose::Combine)?;
        Ok(if common.is_null() { DataType::Int64 } else { common })
    }

    /// A call of a function of `datafusion-spark`, some of which can run only once simplified.
    pub(super) fn of_spark(&self, function: &ScalarUDF, args: Vec<Expr>) -> Result<Expr> {
        let context = SimplifyContext::builder().with_schema(self.analyzer.schema.clone().into());
        Ok(match function.simplify(args, &context.build())? {
            ExprSimplifyResult::Simplified(simplified) => simplified,
            ExprSimplifyResult::Original(args) => function.call(args),
        })
    }
}

impl fmt::Debug for Macro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Macro").field(&self.name).finish()
    }
}

impl PartialEq for Macro {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Macro {}

impl Hash for Macro {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Macro {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} may depend on its literals", self.name)
    }

    /// Expands a call in which a column stands for each argument that is no literal.
    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let (mut columns, mut args) = (vec![], vec![]);
        for (at, field) in call.arg_fields.iter().enumerate() {
            let literal = call.scalar_arguments.get(at).copied().flatten();
            columns.push(Field::new(at.to_string(), field.data_type().clone(), true));
            args.push(literal.map_or_else(|| ident(at.to_string()), |own| lit(own.clone())));
        }
        let scope = DFSchema::try_from(Schema::new(columns))?;
        let kind = Semantics::utc().coerce(self.call(args), &scope)?.get_type(&scope)?;
        Ok(Arc::new(Field::new(self.name, kind, true)))
    }

    /// Expands a call in a host's query that names none of Weir's tables, and so was not analyzed.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let (call, scope) = (self.call(args), context.schema());
        let planned = call.get_type(scope)?;
        let expansion = Semantics::of(context.config_options())?.coerce(call, scope)?;
        expansion.cast_to(&planned, scope).map(ExprSimplifyResult::Simplified)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} must be analyzed or simplified before it is evaluated", self.name)
    }
}
