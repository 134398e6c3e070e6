//! Weir's SQL. A statement passes through these, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `parse` | The text becomes a `Statement` |
//! | `arguments` | The subqueries that stand for constants are run |
//! | `repair` | What DataFusion's planner would misread is rewritten, or refused |
//! | `resolve` | Its tables, functions and `files` are opened, and each name gets one spelling |
//! | `plan` | It becomes a logical plan, or a command |

mod arguments;
mod dialect;
mod entry;
mod files;
mod functions;
mod messages;
mod parse;
mod plan;
mod repair;
mod resolve;
mod syntax;
mod types;

#[cfg(any(test, fuzzing))]
pub(crate) use self::entry::plan_text;
pub(crate) use self::entry::{check_syntax, plan_stored_query, plan_write, run};
pub(crate) use self::functions::{
    Filter, KERNELS, MaintenanceCall, SCALAR_FUNCTIONS, attached_table, open_table,
    register_functions,
};
pub(crate) use self::plan::{SetField, TakeOver};
pub(crate) use self::repair::DerivedRelations;
pub(crate) use self::resolve::{FieldsInAnyCase, LakeRelations};
