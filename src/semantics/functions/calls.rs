//! The analysis of calls to scalar functions.
//!
//! A function is replaced only if it is DataFusion's own, and not a host's of the same name. A
//! function that is matched by name is kept, and only its arguments are converted.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::core::arrow_cast::ArrowCastFunc;
use datafusion::functions::core::arrow_try_cast::ArrowTryCastFunc;
use datafusion::functions::core::coalesce;
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::nvl::NVLFunc;
use datafusion::functions::core::nvl2::NVL2Func;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Case, Expr, ScalarUDF, lit};

use super::kernel::Kernel;
use super::macros::Macro;
use super::null_lists::NullLists;
use super::planning::{CommonTypeCall, Labelled, Signed};
use super::quantified::AnyItem;
use super::values::{OnceCoalesce, StructField};
use crate::error::bail;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::semantics::assign::{Assign, check_assignable};
use crate::semantics::cast::{Conversion, Mode};
use crate::semantics::coercion::{Operand, Purpose, map_type};
use crate::semantics::utils::literal_text;
use crate::semantics::volatile::calls_volatile;
use crate::types::map_parts;

/// Functions whose result is one of their arguments, or a list of them.
const COMBINING: [&str; 5] = ["coalesce", "greatest", "least", "make_array", "nullif"];

/// Those of [`COMPARING`] that need an order, and not only equality.
const ORDERING: [&str; 5] = ["array_max", "array_min", "array_sort", "greatest", "least"];

/// Functions that compare their arguments, or the items of those that are lists.
const COMPARING: [&str; 20] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "nullif",
];

/// How many of a function's first arguments are lists of one type, or items of that type.
fn list_argument_count(name: &str) -> usize {
    match name.strip_prefix("array_").unwrap_or_default() {
        "concat" => usize::MAX,
        "replace" | "replace_all" | "replace_n" => 3,
        "append" | "except" | "has" | "has_all" | "has_any" | "intersect" | "position"
        | "positions" | "prepend" | "remove" | "remove_all" | "remove_n" | "union" => 2,
        _ => 0,
    }
}

/// `regexp_instr` looks for a group only in the first match, whichever is asked for.
fn refuse_group_of_later_match(nth: &Expr, group: &Expr) -> Result<()> {
    let is =
        |expr: &Expr, number: &str| expr.as_literal().is_some_and(|own| own.to_string() == number);
    if !is(nth, "1") && !is(group, "0") {
        bail!(
            Unsupported,
            "Weir does not implement regexp_instr for a group of a later match; find that match \
             first, and give its position as the start"
        );
    }
    Ok(())
}

impl ExprAnalyzer<'_> {
    pub(crate) fn scalar_function(&self, call: ScalarFunction) -> Result<Expr> {
        let ScalarFunction { func, mut args } = call;
        let (name, inner) = (func.name(), func.inner());
        let with_args =
            |args| Expr::ScalarFunction(ScalarFunction::new_udf(Arc::clone(&func), args));
        if let Some(function) = Macro::behind(&func) {
            return self.expand(function, args);
        }
        if args.is_empty() {
            let exact = self.time_function(&func, &mut args)?;
            return exact.map_or_else(|| self.coerce(with_args(args)), Ok);
        }
        // `nvl` would make text of a time, and a double of a decimal.
        if inner.is::<NVLFunc>() {
            return self.scalar_function(ScalarFunction::new_udf(coalesce(), args));
        }
        // `nvl2` would give its results the type of the value that it tests.
        if let (true, [tested, if_present, if_null]) = (inner.is::<NVL2Func>(), &args[..]) {
            let branch = (tested.clone().is_not_null().into(), if_present.clone().into());
            return self.node(Expr::Case(Case::new(
                None,
                vec![branch],
                Some(if_null.clone().into()),
            )));
        }
        if let Some(CommonTypeCall { function, .. }) = inner.downcast_ref() {
            return self.scalar_function(ScalarFunction::new_udf(Arc::clone(function), args));
        }
        if Labelled::behind(&func).is_some() || Signed::behind(&func).is_some() {
            return Ok(args.remove(0));
        }
        if let Some(assign) = Assign::behind(&func) {
            return self.assign(assign, args.remove(0));
        }
        if let Some(conversion) = Conversion::behind(&func) {
            let is_no_op = self.type_of(&args[0])? == conversion.to;
            return Ok(if is_no_op { args.remove(0) } else { with_args(args) });
        }
        if inner.is::<ArrowCastFunc>() || inner.is::<ArrowTryCastFunc>() {
            let mode = if inner.is::<ArrowCastFunc>() { Mode::Cast } else { Mode::TryCast };
            let to = self.type_of(&with_args(args.clone()))?;
            return self.convert(args.remove(0), &to, mode);
        }
        if AnyItem::behind(&func).is_some() {
            return self.match_items(&mut args).map(|()| with_args(args));
        }
        if inner.is::<GetFieldFunc>() {
            let base = args.remove(0);
            return args.into_iter().try_fold(base, |base, key| self.field(&func, base, key));
        }
        if let Some(exact) = self.time_function(&func, &mut args)? {
            return Ok(exact);
        }

        if ["coalesce", "make_array", "nullif"].contains(&name) {
            self.unify_with_text(&mut args)?;
        }
        if ["greatest", "least"].contains(&name)
            && args.iter().any(|own| matches!(self.type_of(own), Ok(DataType::Duration(_))))
        {
            self.unify(&mut Vec::from_iter(&mut args), Purpose::Compare)?;
        }
        if let ("map_extract", [map, key]) = (name, &mut args[..]) {
            self.unify_key(map, key)?;
        }
        if let ("regexp_instr", [_, _, _, nth, _, group]) = (name, &args[..]) {
            refuse_group_of_later_match(nth, group)?;
        }
        if COMBINING.contains(&name) {
            self.unify(&mut Vec::from_iter(&mut args), Purpose::Combine)?;
        }
        let count = list_argument_count(name).min(args.len());
        self.unify_items(&mut args[..count])?;
        let mut call = self.coerce(with_args(args))?;
        let Expr::ScalarFunction(ScalarFunction { func: called, args }) = &mut call else {
            return Ok(call);
        };
        *called = NullLists::repair(Arc::clone(called));
        if ORDERING.contains(&name) {
            args.iter().try_for_each(|argument| self.check_has_order(argument))?;
        }
        if COMPARING.contains(&name) {
            args.iter_mut().try_for_each(|argument| self.make_key(argument))?;
        }
        let is_coalesce = inner.is::<CoalesceFunc>();
        if is_coalesce && args.iter().any(|own| calls_volatile(own).unwrap_or(true)) {
            return Ok(OnceCoalesce.call(std::mem::take(args)));
        }
        if !is_coalesce {
            return Ok(call);
        }
        // DataFusion can evaluate `coalesce` only once it is simplified to a CASE.
        match func.simplify(std::mem::take(args), &SimplifyContext::builder().build())? {
            ExprSimplifyResult::Simplified(case) => Ok(case),
            ExprSimplifyResult::Original(args) => Ok(with_args(args)),
        }
    }

    /// Checks that a value can be stored in a column, and gives its conversion a zone.
    fn assign(&self, Assign { column, zone }: &Assign, value: Expr) -> Result<Expr> {
        let operand = self.operand(&value)?;
        check_assignable(&operand.kind, column)?;
        self.plans.semantics.check_digits(&operand, column.data_type())?;
        if operand.kind == *column.data_type() {
            return Ok(value);
        }
        let value = self.exact_for(value, column.data_type())?;
        let zone = zone.as_ref().unwrap_or(self.zone()).clone();
        let conversion = Conversion { to: column.data_type().clone(), zone, mode: Mode::Store };
        // A literal that does not fit is an error only if it is assigned to some row.
        Ok(match value.as_literal().map(|literal| conversion.scalar(literal)) {
            Some(Ok(converted)) => lit(converted),
            _ => Assign { column: column.clone(), zone: Some(conversion.zone) }.call(vec![value]),
        })
    }

    /// Converts text that is combined with numbers, booleans or dates. Literals that spell such
    /// values take that type. Otherwise all arguments become text: DataFusion would turn `'007'`
    /// into 7.
    fn unify_with_text(&self, args: &mut [Expr]) -> Result<()> {
        let operands = args.iter().map(|own| self.operand(own)).collect::<Result<Vec<_>>>()?;
        let Some((text, other)) = self.plans.semantics.mixed_with_text(&operands) else {
            return Ok(());
        };
        let convert = |to: &DataType| {
            let each = args.iter().zip(&operands).map(|(own, operand)| {
                let is_kept = !operand.kind.is_string() && !to.is_string();
                if is_kept { Ok(own.clone()) } else { self.cast(own.clone(), to) }
            });
            each.collect::<Result<Vec<_>>>()
        };
        let are_literals = args
            .iter()
            .zip(&operands)
            .all(|(own, operand)| !operand.kind.is_string() || own.as_literal().is_some());
        let converted = match are_literals.then(|| convert(&other)) {
            Some(Ok(converted)) => converted,
            _ => convert(&text)?,
        };
        args.iter_mut().zip(converted).for_each(|(argument, new)| *argument = new);
        Ok(())
    }

    /// Casts a map's keys and the lookup key to their common type, so that 1.5 does not find 1.
    fn unify_key(&self, map: &mut Expr, key: &mut Expr) -> Result<()> {
        if let DataType::Map(entries, _) = self.type_of(map)?
            && let Some((keys, values)) = map_parts(&entries)
            && let operands = [Operand::of_type(keys.data_type().clone()), self.operand(key)?]
            && let Some(common) =
                self.plans.semantics.own_common_type(&operands, Purpose::Combine)?
        {
            self.cast_in_place(key, &common)?;
            self.cast_in_place(map, &map_type(&entries, common, values.data_type().clone()))?;
        }
        Ok(())
    }

    /// Gives lists, and the items that go with them, the common type of all the items.
    fn unify_items(&self, args: &mut [Expr]) -> Result<()> {
        let operands = args.iter().map(|own| self.operand(own)).collect::<Result<Vec<_>>>()?;
        let items =
            Vec::from_iter(operands.iter().map(|own| own.item().unwrap_or_else(|| own.clone())));
        if let Some(item) = self.plans.semantics.own_common_type(&items, Purpose::Combine)? {
            let list = DataType::new_list(item.clone(), true);
            let pairs = args.iter_mut().zip(operands);
            for (argument, operand) in pairs.filter(|(_, own)| !own.kind.is_null()) {
                let to = if operand.item().is_some() { &list } else { &item };
                self.cast_in_place(argument, to)?;
            }
        }
        Ok(())
    }

    /// Coerces the arguments of `x op ANY (list)`, so that `x` can be compared with each item.
    fn match_items(&self, args: &mut [Expr]) -> Result<()> {
        let [value, list] = args else { bail!(InvalidInput, "ANY and ALL take one array") };
        let items = self.operand(list)?;
        let item = match items.item() {
            Some(item) => item,
            None if items.kind.is_null() => items,
            None => {
                bail!(InvalidInput, "ANY and ALL take an array or a subquery, not {}", items.kind)
            }
        };
        let common =
            self.plans.semantics.common_type(&[self.operand(value)?, item], Purpose::Compare)?;
        let common = if common.is_null() { DataType::Boolean } else { common };
        self.cast_in_place(list, &DataType::new_list(common.clone(), true))?;
        self.cast_in_place(value, &common)?;
        args.iter_mut().try_for_each(|argument| self.make_key(argument))
    }

    /// One step of `get_field`: a struct's field, or a map's value.
    fn field(&self, get_field: &ScalarUDF, mut base: Expr, mut key: Expr) -> Result<Expr> {
        self.unify_key(&mut base, &mut key)?;
        let name = literal_text(&key);
        match (self.type_of(&base)?, name) {
            (DataType::Struct(fields), Some(name))
                if let Some((position, _)) = fields.find(name) =>
            {
                Ok(StructField { position }.call(vec![base, key]))
            }
            _ => self.coerce(get_field.call(vec![base, key])),
        }
    }
}
