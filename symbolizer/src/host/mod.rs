//! Careful access to this machine: its clocks, and other processes' /proc entries, files and memory.

mod access;
mod cgroup;
pub(crate) mod channel;
pub(crate) mod clock;
mod credentials;
pub(crate) mod discover;
mod file_state;
pub(crate) mod heap;
pub(crate) mod helper;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub(crate) mod name_services;
pub(crate) mod open;
pub(crate) mod output;
pub(crate) mod proc;
mod process;
mod proxy;
pub(crate) mod socket;
mod timeout;
pub(crate) mod tls;
pub(crate) mod usage;
pub(crate) mod user;

pub(crate) use process::{Likeness, ProcessHandle};
pub(crate) use proxy::PROXY;
pub(crate) use timeout::with_timeout;
