//! Lists this machine's JIT processes and their files, without profiling them.

mod files;
mod listing;
mod processes;

pub(crate) use listing::{unseen_summaries, write_json, write_text};
pub(crate) use processes::Survey;
