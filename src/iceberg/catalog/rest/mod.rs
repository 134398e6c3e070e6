//! The REST catalog. Its server writes the metadata, from the updates that a commit sends.

mod catalog;
mod client;
mod requests;
mod vending;

pub(super) use self::catalog::RestCatalog;
