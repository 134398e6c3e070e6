//! Rewording those of DataFusion's errors that show its insides, or that suggest a distant name.

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::parser::ParserError;
use itertools::{Itertools, chain};

use crate::error::nearest;

const NO_SIGNATURE: &str = "No function matches the given name";

/// The error keeps its variant and its position.
pub(super) fn reword(error: &mut DataFusionError, state: &SessionState) {
    use DataFusionError::{Collection, Context, Diagnostic, NotImplemented, Plan, SQL};
    match error {
        Context(_, inner) | Diagnostic(_, inner) => reword(inner, state),
        Collection(errors) => errors.iter_mut().for_each(|own| reword(own, state)),
        Plan(message) if let Some(name) = unknown_function(message) => {
            let known = chain!(
                state.scalar_functions().keys(),
                state.aggregate_functions().keys(),
                state.window_functions().keys(),
                state.higher_order_functions().keys()
            );
            let hint = nearest(name, known.filter(|own| !own.starts_with("weir_")).sorted());
            *message = format!("Invalid function '{name}'{hint}");
        }
        // A call that fits no signature is called an internal error first.
        Plan(message)
            if message.contains("Internal error")
                && let Some(at) = message.find(NO_SIGNATURE) =>
        {
            message.drain(..at);
        }
        Plan(message) | NotImplemented(message) => cut_debug_text(message),
        SQL(cause, _) if cause.to_string().contains("No infix parser") => {
            **cause = ParserError::ParserError("this operator is not implemented".to_owned())
        }
        _ => {}
    }
}

fn unknown_function(message: &str) -> Option<&str> {
    Some(message.strip_prefix("Invalid function '")?.split_once("'.")?.0)
}

/// Ends a message at the name of a syntax tree's node, as in `Pivot { table: …`, and puts that name in
/// capitals, as SQL has it.
fn cut_debug_text(message: &mut String) {
    if !["Ident {", "ValueWithSpan {", "Column {", "Signature {"]
        .iter()
        .any(|own| message.contains(own))
    {
        return;
    }
    let Some(end) = message.find(['{', '(', '[']) else { return };
    let kept = message[..end].trim_end();
    let (start, node) = kept.rsplit_once(' ').unwrap_or(("", kept));
    let mut words = String::new();
    for letter in node.chars() {
        words.extend((letter.is_uppercase() && !words.is_empty()).then_some(' '));
        words.push(letter.to_ascii_uppercase());
    }
    *message = match start.starts_with("Unsupported ast node") {
        true => words,
        false => format!("{start} {words}"),
    };
}
