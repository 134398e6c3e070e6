//! From a statement's text to its syntax tree.

mod alter;
mod catalog;
mod parts;
mod roles;
mod shorthand;
pub(crate) mod size;
pub(crate) mod statement;
pub(crate) mod syntax;

pub(crate) use self::alter::{AlterAction, AlterTable};
pub(crate) use self::catalog::{CatalogAction, CatalogSyntax, NewView};
pub(crate) use self::parts::path;
pub(crate) use self::roles::{Role, roles};
pub(crate) use self::statement::{
    Body, ClauseAction, CreateTable, Explain, InsertSyntax, MergeSyntax,
};
pub(crate) use self::syntax::excluding;
