//! A look at this machine without profiling it: its JIT processes, and its fitness for profiling.

pub(crate) mod checks;
mod files;
mod listing;
mod processes;

pub(crate) use listing::{unseen_summaries, write_json, write_text};
pub(crate) use processes::Survey;
