//! The `lake.*` settings.

use datafusion::common::extensions_options;
use datafusion::config::{ConfigExtension, ConfigOptions};

extensions_options! {
    /// The settings that `SET lake.<name> = <value>` changes.
    pub(crate) struct Settings {
        /// Text that is kept in the history with each commit. Empty for none.
        pub commit_message: String, default = String::new()
        /// Whether a commit writes a checkpoint when the table's interval calls for one.
        pub auto_checkpoint: bool, default = true
        /// Whether queries that read no Delta table get Weir's joins, sorts and aggregates too.
        pub bound_all_queries: bool, default = false
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "lake";
}

impl Settings {
    pub(crate) fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    pub(crate) fn change(options: &mut ConfigOptions, change: impl FnOnce(&mut Self)) {
        let mut settings = Self::of(options);
        change(&mut settings);
        options.extensions.insert(settings);
    }
}
