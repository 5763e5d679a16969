//! Careful access to this machine: its clocks, and other processes' /proc entries, files and memory.

pub(crate) mod clock;
mod credentials;
pub(crate) mod open;
pub(crate) mod output;
pub(crate) mod patience;
pub(crate) mod proc;
mod process;
pub(crate) mod socket;
pub(crate) mod user;

pub(crate) use process::ProcessHandle;
