//! Adding the nearest known name to DataFusion's errors about an unknown one.

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;

use crate::catalog::SchemaFolder;
use crate::error::nearest;
use crate::sql::files::READERS;

const NO_TABLE: &str = "; SHOW TABLES lists the tables, CREATE EXTERNAL TABLE attaches one, and a \
                        query can read a path in single quotes";

/// The tables that need no schema before their names.
pub(crate) fn table_names(state: &SessionState) -> Vec<String> {
    state.schema_for_ref("").map(|schema| schema.table_names()).unwrap_or_default()
}

pub(crate) async fn nearest_table(name: &str, state: &SessionState) -> String {
    if let Some(schema) = SchemaFolder::of(state, &"".into()) {
        // A hint is not worth another error.
        let _ = schema.check_each(|own| !nearest(name, [own]).is_empty()).await;
    }
    nearest(name, table_names(state))
}

/// DataFusion suggests columns and scalar functions itself. The error keeps its variant.
pub(crate) async fn suggest(mut error: DataFusionError, state: &SessionState) -> DataFusionError {
    if let Some(message) = message_of(&mut error)
        && let Some(hint) = hint(message, state).await.filter(|hint| !hint.is_empty())
    {
        *message = format!("{}{hint}", message.trim_end_matches('.'));
    }
    error
}

fn message_of(error: &mut DataFusionError) -> Option<&mut String> {
    use DataFusionError::{Collection, Configuration, Context, Diagnostic, Execution, Plan};
    match error {
        Context(_, inner) | Diagnostic(_, inner) => message_of(inner),
        Collection(errors) => message_of(errors.first_mut()?),
        Plan(message) | Configuration(message) | Execution(message) => Some(message),
        _ => None,
    }
}

async fn hint(message: &str, state: &SessionState) -> Option<String> {
    let (kind, rest) = message.split_once(['\'', '"'])?;
    let name = rest.split(['\'', '"']).next()?.rsplit('.').next()?;
    Some(match kind.trim_end() {
        "table" | "Table" if rest.ends_with(" not found") || rest.ends_with(" doesn't exist.") => {
            match (nearest_table(name, state).await, SchemaFolder::of(state, &"".into())) {
                (hint, _) if !hint.is_empty() => hint,
                (_, Some(own)) => format!(" in the warehouse '{}'{NO_TABLE}", own.location()),
                _ => NO_TABLE.to_owned(),
            }
        }
        "table function" => {
            let functions = state.table_functions().keys().map(String::as_str);
            nearest(name, functions.chain(READERS.iter().map(|reader| reader.name)))
        }
        "Config value" => {
            let settings = state.config_options().entries();
            nearest(name, settings.iter().filter_map(|setting| setting.key.rsplit('.').next()))
        }
        _ => return None,
    })
}
