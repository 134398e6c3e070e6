//! Object stores in SQL: reaching them for other formats, and keeping `OPTIONS` out of errors.

use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::Statement;

const HIDDEN: &str = "***";

/// Whether an option's name, which may be misspelt, suggests a credential.
#[cfg(feature = "cloud")]
fn may_be_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "password", "secret", "token"].iter().any(|word| name.contains(word))
}

/// Gives the session a store for a `COPY` or an external table that is not Delta, if it has none
/// or the statement has options for one. Those options are taken out of the statement.
#[cfg(feature = "cloud")]
pub(crate) fn connect(statement: &mut Statement, session: &dyn Session) -> Result<()> {
    use datafusion::sql::sqlparser::ast::Value;

    use crate::storage::cloud::Service;
    use crate::storage::{StoreOptions, check_no_secrets};

    let (statement, is_explained, is_run) = match statement {
        Statement::Explain(explain) => (&mut *explain.statement, true, explain.options.analyze),
        other => (other, false, true),
    };
    let (locations, options) = match statement {
        Statement::CopyTo(copy) => (std::slice::from_ref(&copy.target), &mut copy.options),
        Statement::CreateExternalTable(create)
            if !create.file_type.eq_ignore_ascii_case("delta") =>
        {
            (&create.locations[..], &mut create.options)
        }
        _ => return Ok(()),
    };
    if let Some(url) = locations.first().and_then(|location| url::Url::parse(location).ok())
        && let Some(service) = Service::of(&url)
    {
        check_no_secrets(&url)?;
        let ours = options.extract_if(.., |(name, _)| service.option(name).is_some());
        let text = |value: Value| value.clone().into_string().unwrap_or_else(|| value.to_string());
        let ours = StoreOptions(ours.map(|(name, value)| (name, text(value))).collect());
        if is_run
            && (!ours.0.is_empty()
                || session.runtime_env().object_store_registry.get_store(&url).is_err())
        {
            service.register(&url, &ours, session)?;
        }
    }
    for (_, value) in options.iter_mut().filter(|(name, _)| is_explained && may_be_secret(name)) {
        *value = Value::SingleQuotedString(HIDDEN.to_owned());
    }
    Ok(())
}

#[cfg(not(feature = "cloud"))]
pub(crate) fn connect(_: &mut Statement, _: &dyn Session) -> Result<()> {
    Ok(())
}

/// An error without the `OPTIONS` of a statement that it quotes.
pub(super) fn hide_options(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::NotImplemented(message)
            if let Some((start, _)) = message.split_once("OPTIONS") =>
        {
            DataFusionError::NotImplemented(format!("{start}OPTIONS ({HIDDEN})"))
        }
        _ => error,
    }
}
