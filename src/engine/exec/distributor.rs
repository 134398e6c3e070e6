//! Sending to workers the plans that no optimizer sees: those of writes, and of maintenance.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::config::SessionConfig;

use super::Plan;
use crate::settings::Settings;

/// The extension of a session that has workers. It rewrites a plan to use them.
pub(crate) struct Distributor(pub fn(Plan) -> Result<Plan>);

impl Distributor {
    /// The session's distributor, unless it has no workers or is set not to use them.
    pub(crate) fn of(config: &SessionConfig) -> Option<Arc<Self>> {
        config.get_extension().filter(|_| Settings::of(config.options()).use_workers)
    }
}

/// A finished plan, using the session's workers if it has any.
pub(crate) fn distributed(plan: Plan, config: &SessionConfig) -> Result<Plan> {
    match Distributor::of(config) {
        Some(distributor) => distributor.0(plan),
        None => Ok(plan),
    }
}
