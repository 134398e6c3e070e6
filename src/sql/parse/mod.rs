//! From a statement's text to its syntax tree. Nothing here looks at a table.

mod alter;
mod attach;
mod calls;
mod catalog;
mod change;
mod copy;
mod create;
mod inspect;
mod parameters;
mod parts;
mod statement;
mod text;
mod time_travel;
mod tokens;

pub(crate) use self::alter::{AlterAction, AlterTable};
pub(crate) use self::attach::Attach;
pub(crate) use self::catalog::{CatalogAction, NewView};
pub(crate) use self::change::ChangeSyntax;
pub(crate) use self::create::{CreateTable, Origin, PartitionTerm, column_types, whole_type};
pub(crate) use self::inspect::{Aspect, Inspection};
pub(crate) use self::parameters::literal_expr;
pub(crate) use self::parts::{path, table_argument};
pub(crate) use self::statement::{Body, Explain, Rewrite, RewriteKind, Statement};
pub(crate) use self::text::{not_a_write, parse_condition};
pub(crate) use self::tokens::{locate, tokenize};
