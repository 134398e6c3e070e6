//! A load as a worker is told of it: all that the survey has found, and none of the files.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, SchemaRef};
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::guess::Spelling;
use super::operator::LoadExec;
use super::options::ReadOptions;
use super::pieces::FileSource;
use super::seen::SeenColumns;
use super::survey::Survey;
use crate::engine::memory::Budget;
use crate::storage::Store;
use crate::types::arrow_serde;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoadSpec {
    location: String,
    options: ReadOptions,
    #[serde(with = "arrow_serde")]
    fields: Fields,
    is_guessed: Vec<bool>,
    sampled_rows: Option<usize>,
    spellings: Vec<Spelling>,
    seen: SeenColumns,
    #[serde(with = "arrow_serde")]
    schema: SchemaRef,
    needs_guess: Vec<bool>,
}

impl LoadSpec {
    pub(crate) fn of(load: &LoadExec) -> Self {
        let Survey { source, fields, is_guessed, sampled_rows, spellings, seen } = &*load.survey;
        Self {
            location: source.location.clone(),
            options: source.options.clone(),
            fields: fields.clone(),
            is_guessed: is_guessed.clone(),
            sampled_rows: *sampled_rows,
            spellings: spellings.clone(),
            seen: seen.clone(),
            schema: Arc::clone(&load.schema),
            needs_guess: load.needs_guess.clone(),
        }
    }

    /// The load, whose input must list files under `folder`.
    pub(crate) fn into_operator(self, folder: &Store, budget: &Budget) -> LoadExec {
        let Self { location, options, fields, is_guessed, sampled_rows, spellings, seen, .. } =
            self;
        let files = Arc::new(Files::none_in(folder, budget));
        let source = Arc::new(FileSource { location, files, options });
        let survey = Arc::new(Survey { source, fields, is_guessed, sampled_rows, spellings, seen });
        LoadExec {
            survey,
            schema: self.schema,
            needs_guess: self.needs_guess,
            limit: None,
            rejects: None,
        }
    }
}
