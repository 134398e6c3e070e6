//! What a statement does with one column of its files, and the type that it is then read as.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;

use crate::error::bail;
use crate::types::is_same_name;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Use {
    Nothing,
    /// It is compared with this column of the table.
    ComparedAs(FieldRef),
    StoredAs(FieldRef),
    /// It is stored in this column, and computed with too.
    Both(FieldRef),
    /// Fields of a struct have uses of their own.
    Fields(Vec<(String, Use)>),
    /// It is computed with, or goes where its guessed type is needed.
    Other,
}

impl Use {
    /// Combines this use with another of the same column.
    pub(super) fn add(&mut self, other: Self) {
        let is_alike = |one: &Field, other: &Field| one.data_type() == other.data_type();
        *self = match (std::mem::replace(self, Self::Other), other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::ComparedAs(one), Self::ComparedAs(other)) if is_alike(&one, &other) => {
                Self::ComparedAs(one)
            }
            (Self::StoredAs(one), Self::StoredAs(other) | Self::ComparedAs(other))
            | (Self::ComparedAs(other), Self::StoredAs(one))
                if is_alike(&one, &other) =>
            {
                Self::StoredAs(one)
            }
            (Self::StoredAs(to), other) | (other, Self::StoredAs(to))
                if let DataType::Struct(fields) = to.data_type().clone() =>
            {
                let stored =
                    |field: &FieldRef| (field.name().clone(), Self::StoredAs(Arc::clone(field)));
                let mut each = Self::Fields(fields.iter().map(stored).collect());
                each.add(if matches!(other, Self::StoredAs(_)) { Self::Other } else { other });
                each
            }
            (Self::Fields(mut fields), Self::Fields(more)) => {
                for (name, added) in more {
                    match fields.iter_mut().find(|(known, _)| is_same_name(known, &name)) {
                        Some((_, known)) => known.add(added),
                        None => fields.push((name, added)),
                    }
                }
                Self::Fields(fields)
            }
            (Self::Fields(mut fields), _) | (_, Self::Fields(mut fields)) => {
                fields.iter_mut().for_each(|(_, field)| field.add(Self::Other));
                Self::Fields(fields)
            }
            (Self::StoredAs(one) | Self::Both(one), Self::StoredAs(other) | Self::Both(other))
                if !is_alike(&one, &other) =>
            {
                Self::Other
            }
            (Self::StoredAs(to) | Self::Both(to), _) | (_, Self::StoredAs(to) | Self::Both(to)) => {
                Self::Both(to)
            }
            _ => Self::Other,
        }
    }

    /// The type to read a column as, in place of the one that was guessed.
    pub(super) fn read_as(&self, column: &Field, location: &str) -> Result<DataType> {
        let (name, guess) = (column.name(), column.data_type());
        let is_cast_exact =
            guess.is_integer() || guess.is_string() || guess.is_nested() || guess.is_null();
        Ok(match self {
            Self::StoredAs(to) => to.data_type().clone(),
            Self::Fields(uses) if let DataType::Struct(fields) = guess => {
                let field = |field: &FieldRef| {
                    let found = uses.iter().find(|(name, _)| is_same_name(name, field.name()));
                    let usage = found.map_or(&Self::Nothing, |(_, usage)| usage);
                    Ok(Field::clone(field).with_data_type(usage.read_as(field, location)?))
                };
                DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
            }
            Self::Both(_) if is_cast_exact => guess.clone(),
            Self::Both(to) if to.data_type().is_string() => bail!(
                InvalidInput,
                "the column '{name}' of '{location}' is computed with as {guess} and stored as text, \
                 which could change its spelling; give read_csv or read_json the option types, with \
                 STRING for it, and CAST it where it is computed with"
            ),
            Self::Both(to) if to.data_type().is_numeric() == guess.is_numeric() => {
                to.data_type().clone()
            }
            _ => guess.clone(),
        })
    }
}
