//! Schemas.

use datafusion::arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::types::arrow_serde;

#[derive(Serialize, Deserialize)]
pub(crate) struct SchemaSpec(#[serde(with = "arrow_serde")] pub SchemaRef);
