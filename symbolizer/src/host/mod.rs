//! Careful access to this machine: its clocks, and other processes' /proc entries, files and memory.

pub(crate) mod clock;
mod credentials;
pub(crate) mod open;
pub(crate) mod output;
pub(crate) mod proc;
mod process;
pub(crate) mod socket;
mod timeout;
pub(crate) mod user;

pub(crate) use process::ProcessHandle;
pub(crate) use timeout::with_timeout;
