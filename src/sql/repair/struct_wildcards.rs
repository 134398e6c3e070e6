//! `after.*`, which stands for the fields of a struct.
//!
//! Only the planner knows those fields. So the wildcard is planned as a call that fails with their
//! names, and the statement is planned again with an item for each.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    WildcardAdditionalOptions,
};

use super::item_names::RelationNames;
use crate::error::bail;
use crate::sql::syntax::{
    Node, call, excluded, last_part, name_parts, quoted, string, walk_datafusion,
};
use crate::types::{is_same_name, is_variant};

const PROBE: &str = "weir_fields";

/// The function that fails with [`FoundFields`]. It takes a struct, and the key of its wildcard.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct FieldProbe(Signature);

impl Default for FieldProbe {
    fn default() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for FieldProbe {
    fn name(&self) -> &str {
        PROBE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{PROBE} has no type")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let (value, key) = (&call.arg_fields[0], call.scalar_arguments[1]);
        let key = key.and_then(|key| key.try_as_str().flatten()).unwrap_or_default().to_owned();
        match value.data_type() {
            DataType::Struct(fields) if !is_variant(value.data_type()) => {
                let names = fields.iter().map(|field| field.name().clone()).collect();
                Err(DataFusionError::External(Box::new(FoundFields { key, names })))
            }
            _ => bail!(InvalidInput, "{} is no table or struct, so it takes no .*", value.name()),
        }
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{PROBE} has no value")
    }
}

/// The fields that one wildcard stands for.
#[derive(Debug)]
pub(crate) struct FoundFields {
    key: String,
    names: Vec<String>,
}

impl std::fmt::Display for FoundFields {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "a struct's fields cannot be selected with .* here; name them: {}",
            self.names.join(", ")
        )
    }
}

impl std::error::Error for FoundFields {}

impl FoundFields {
    pub(crate) fn of(error: &DataFusionError) -> Option<&Self> {
        error.iter().find_map(|own| match own.find_root() {
            DataFusionError::External(cause) => cause.downcast_ref(),
            _ => None,
        })
    }

    /// Puts the fields in the place of their wildcard. Returns whether it was found.
    pub(crate) fn expand(
        &self,
        statement: &mut Statement,
        relations: &RelationNames,
    ) -> Result<bool> {
        replace_wildcards(statement, relations, &mut |name, options| {
            (key(name) == self.key).then(|| self.items(name, options.clone())).transpose()
        })
    }

    fn items(
        &self,
        name: &ObjectName,
        mut options: WildcardAdditionalOptions,
    ) -> Result<Vec<SelectItem>> {
        if options.opt_replace.is_some() || options.opt_rename.is_some() {
            bail!(
                Unsupported,
                "{name}.* takes EXCLUDE or EXCEPT, and no REPLACE or RENAME; name the fields"
            );
        }
        let except = options.opt_except.take().into_iter();
        let except =
            except.flat_map(|own| [own.first_element].into_iter().chain(own.additional_elements));
        let mut left_out = Vec::from_iter(except.map(|own| own.value));
        left_out.extend(excluded(&mut options).iter().filter_map(last_part).map(str::to_owned));
        let is_among =
            |names: &[String], name: &str| names.iter().any(|own| is_same_name(own, name));
        if let Some(unknown) = left_out.iter().find(|own| !is_among(&self.names, own)) {
            bail!(
                InvalidInput,
                unknown = unknown,
                "{name} has no field {unknown}; it has {}",
                self.names.join(", ")
            );
        }
        let item = |field: &String| {
            let path = name_parts(name).cloned().chain([quoted(field)]);
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path.collect()))
        };
        Ok(self.names.iter().filter(|own| !is_among(&left_out, own)).map(item).collect())
    }
}

/// Replaces each wildcard of a struct with a call of the [`FieldProbe`].
pub(crate) fn probe_fields(statement: &mut Statement, relations: &RelationNames) -> Result<()> {
    replace_wildcards(statement, relations, &mut |name, _| {
        Ok(Some(vec![SelectItem::UnnamedExpr(call(PROBE, [path(name), string(key(name))]))]))
    })
    .map(drop)
}

pub(crate) fn has_struct_wildcard(
    statement: &mut Statement,
    relations: &RelationNames,
) -> Result<bool> {
    let mut is_found = false;
    replace_wildcards(statement, relations, &mut |_, _| {
        is_found = true;
        Ok(None)
    })?;
    Ok(is_found)
}

type Replace<'a> =
    &'a mut dyn FnMut(&ObjectName, &WildcardAdditionalOptions) -> Result<Option<Vec<SelectItem>>>;

/// Returns whether any wildcard was replaced.
fn replace_wildcards(
    statement: &mut Statement,
    relations: &RelationNames,
    replace: Replace,
) -> Result<bool> {
    let mut is_changed = false;
    walk_datafusion(statement, &mut |node| {
        let Node::Select(select) = node else { return Ok(()) };
        for at in (0..select.projection.len()).rev() {
            if let SelectItem::QualifiedWildcard(kind, options) = &select.projection[at]
                && let SelectItemQualifiedWildcardKind::ObjectName(name) = kind
                && !last_part(name).is_some_and(|last| relations.contains(last))
                && let Some(items) = replace(name, options)?
            {
                select.projection.splice(at..=at, items);
                is_changed = true;
            }
        }
        Ok(())
    })?;
    Ok(is_changed)
}

/// What tells a wildcard from the statement's others.
fn key(name: &ObjectName) -> String {
    format!("{name}{}", name.span().start)
}

fn path(name: &ObjectName) -> Expr {
    match <[_; 1]>::try_from(Vec::from_iter(name_parts(name).cloned())) {
        Ok([only]) => Expr::Identifier(only),
        Err(parts) => Expr::CompoundIdentifier(parts),
    }
}
