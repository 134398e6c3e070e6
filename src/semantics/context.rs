//! The settings of a session on which the meaning of a statement depends.

use datafusion::config::ConfigOptions;
use datafusion::error::Result;

use crate::settings::{Internal, Settings};
use crate::zone::Zone;

/// The zone in which Weir plans SQL if the session has none.
pub(crate) const DEFAULT_ZONE: &str = "+00:00";

/// Analyzes plans and expressions under a session's settings.
///
/// Analysis is idempotent, so a plan may pass through it whenever its schema is needed.
#[derive(Debug, Clone)]
pub(crate) struct Semantics {
    pub(super) zone: Zone,
    /// The zone that DataFusion's planner gives the type `TIMESTAMPTZ`.
    pub(super) planned_zone: String,
    /// Whether the statement came through Weir's parser, which preserves a literal's digits and
    /// `AT TIME ZONE`. DataFusion's may lose both.
    pub(super) is_parsed_by_weir: bool,
    pub(super) memory_limit: usize,
}

impl Semantics {
    pub(crate) fn of(options: &ConfigOptions) -> Result<Self> {
        let Settings {
            is_parsed_by_weir: Internal(is_parsed_by_weir),
            memory_limit: Internal(memory_limit),
            ..
        } = Settings::of(options);
        let planned_zone =
            options.execution.time_zone.as_deref().unwrap_or(DEFAULT_ZONE).to_owned();
        Ok(Self { zone: Zone::of(options)?, planned_zone, is_parsed_by_weir, memory_limit })
    }

    /// For the expressions that a table stores, which mean the same in every session.
    pub(crate) fn utc() -> Self {
        Self {
            zone: Zone::utc(),
            planned_zone: DEFAULT_ZONE.to_owned(),
            is_parsed_by_weir: true,
            memory_limit: usize::MAX,
        }
    }
}
