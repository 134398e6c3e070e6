//! Repairs to a syntax tree, where DataFusion's planner would misread or refuse it.

mod cast_names;
mod derived;
mod ignored;
mod negation;
mod queries;
pub(crate) mod statement_types;
mod using;
pub(crate) mod values;

pub(crate) use self::cast_names::{FindCast, LabelCasts, is_name_clash};
pub(crate) use self::derived::DerivedRelations;
pub(crate) use self::ignored::IgnoredClauses;
pub(crate) use self::negation::{FindNegation, SignOperands, is_unsigned_negation};
pub(crate) use self::queries::{Repairs, call};
pub(crate) use self::using::UsingJoins;
pub(crate) use self::values::ValuesLists;
