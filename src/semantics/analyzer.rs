//! The state of an analysis, and the conversions by which it gives operands their types.
//!
//! Analysis is recursive, since a plan holds expressions and a subquery holds a plan. `plan.rs` and
//! `expr.rs` walk the two trees, and the files beside them add a method for each kind of node.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::cast::{Conversion, Mode};
use super::coercion::{Operand, Purpose};
use super::context::Semantics;
use super::functions::{canonical, orderable};
use super::timestamps::{in_microseconds, named_zone, non_utc_zone};
use crate::error::bail;
use crate::types::{has_nested_type, is_variant};
use crate::zone::Zone;

/// Analyzes plans, from their leaves up.
#[derive(Clone, Copy)]
pub(super) struct Analyzer<'a> {
    pub semantics: &'a Semantics,
    /// The schemas of the enclosing queries, outermost first.
    pub outer: &'a [DFSchemaRef],
    /// Whether the plan has been through the optimizer, and so no longer has the shapes of SQL.
    pub is_optimized: bool,
}

impl<'a> Analyzer<'a> {
    /// For an outermost query that has not been optimized.
    pub(super) fn new(semantics: &'a Semantics) -> Self {
        Self { semantics, outer: &[], is_optimized: false }
    }

    pub(super) fn over(self, schema: &'a DFSchema) -> ExprAnalyzer<'a> {
        ExprAnalyzer { plans: self, schema }
    }
}

/// Analyzes expressions over one schema, from their leaves up.
pub(super) struct ExprAnalyzer<'a> {
    pub plans: Analyzer<'a>,
    pub schema: &'a DFSchema,
}

impl ExprAnalyzer<'_> {
    pub(super) fn zone(&self) -> &Zone {
        &self.plans.semantics.zone
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self.schema)
    }

    pub(super) fn operand(&self, expr: &Expr) -> Result<Operand> {
        Ok(Operand::new(expr, self.type_of(expr)?))
    }

    /// Applies DataFusion's coercion to one node, with Weir's casts in place of those that it adds.
    pub(super) fn coerce(&self, expr: Expr) -> Result<Expr> {
        let exact = |operand| match operand {
            Expr::Cast(Cast { expr, field })
                if field.metadata().is_empty() && self.type_of(&expr)? != *field.data_type() =>
            {
                self.cast(*expr, &in_microseconds(field.data_type())).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        };
        TypeCoercionRewriter::new(self.schema).f_up(expr)?.data.map_children(exact).data()
    }

    /// Converts a value implicitly, in the session's zone.
    pub(super) fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        self.convert_in(self.zone().clone(), value, to, Mode::Cast)
    }

    pub(super) fn cast_in_place(&self, value: &mut Expr, to: &DataType) -> Result<()> {
        *value = self.cast(std::mem::take(value), to)?;
        Ok(())
    }

    /// Converts to exactly this type. If the type names a zone, wall clocks are in that zone.
    pub(super) fn convert(&self, value: Expr, to: &DataType, mode: Mode) -> Result<Expr> {
        let zone = non_utc_zone(to)?.unwrap_or_else(|| self.zone().clone());
        self.convert_in(zone, value, to, mode)
    }

    fn convert_in(&self, zone: Zone, value: Expr, to: &DataType, mode: Mode) -> Result<Expr> {
        let value = self.variant_as_text(self.exact_for(value, to)?, to)?;
        let (from, to) = (self.type_of(&value)?, to.clone());
        match named_zone(&from)?.filter(|_| from != to) {
            Some(zone) => Conversion { to, zone, mode }.apply_in_own_zone(value),
            None => Conversion { to, zone, mode }.apply(value, &from),
        }
    }

    /// Makes a sum or product of float literals exact, if it is about to be rounded to a decimal.
    /// As a double, `3 * 1.255` is just under 3.765.
    pub(super) fn exact_for(&self, value: Expr, to: &DataType) -> Result<Expr> {
        if !to.is_decimal() || value.as_literal().is_some() {
            return Ok(value);
        }
        match self.operand(&value)?.exact_type() {
            Some(exact) => Conversion { to: exact, zone: Zone::utc(), mode: Mode::Cast }
                .apply(value, &DataType::Float64),
            None => Ok(value),
        }
    }

    /// Gives values their common type, if Weir's rules have one for them.
    pub(super) fn unify(&self, values: &mut [&mut Expr], purpose: Purpose) -> Result<()> {
        let operands =
            values.iter().map(|value| self.operand(value)).collect::<Result<Vec<_>>>()?;
        if let Some(common) = self.plans.semantics.own_common_type(&operands, purpose)? {
            for value in values {
                self.cast_in_place(value, &common)?;
            }
        }
        Ok(())
    }

    pub(super) fn make_comparable(&self, mut values: Vec<&mut Expr>) -> Result<()> {
        self.unify(&mut values, Purpose::Compare)?;
        values.into_iter().try_for_each(|value| self.make_key(value))
    }

    /// Refuses to order values that have a variant in them, which Arrow would do by its bytes.
    pub(super) fn check_has_order(&self, value: &Expr) -> Result<()> {
        if has_nested_type(&self.type_of(value)?, is_variant) {
            bail!(
                InvalidInput,
                "variants have no order; cast {} to a type, or use variant_get with one",
                value.human_display()
            );
        }
        Ok(())
    }

    /// Prepares a value to be compared, hashed or sorted.
    pub(super) fn make_key(&self, value: &mut Expr) -> Result<()> {
        *value = orderable(canonical(std::mem::take(value), self.schema)?, self.schema)?;
        Ok(())
    }
}
