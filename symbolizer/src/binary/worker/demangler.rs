//! The process in which C++ names are demangled. The demangler backtracks, and a crafted name of 250
//! bytes keeps it busy for hours, so each name gets a moment of CPU time and no more.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use super::confine;
use crate::binary::demangle::{self, is_cpp};
use crate::host::channel::Channel;
use crate::host::helper::{self, Isolation, Role};
use crate::mutex::lock;

pub(crate) const DEMANGLER: Role = Role {
    name: c"jitsym-demangle",
    serve,
};

/// The longest real names take tens of milliseconds in a dev build.
const CPU_TIME_PER_NAME: Duration = Duration::from_millis(250);
/// Only a process that has been stopped takes this long.
const TIMEOUT: Duration = Duration::from_secs(5);

static RUNNING: Mutex<Option<Channel>> = Mutex::new(None);

fn serve(channel: Channel, isolation: Isolation) -> io::Result<()> {
    if isolation == Isolation::Process {
        confine::enter()?;
    }
    loop {
        let (name, _) = channel.receive::<String>()?;
        if isolation == Isolation::Process {
            confine::limit_cpu_time(CPU_TIME_PER_NAME);
        }
        channel.send(&demangle::demangle(&name), None)?;
    }
}

/// The readable form of a name. `None` if working that out took too long.
pub(crate) fn demangle(name: &str) -> Option<String> {
    if !is_cpp(name) {
        return Some(demangle::demangle(name));
    }
    let mut running = lock(&RUNNING);
    let start = || helper::spawn(&DEMANGLER).and_then(|it| it.set_timeout(TIMEOUT).map(|()| it));
    // With no process to ask, the name is not at fault.
    let Some(channel) = running
        .take()
        .map_or_else(start, Ok)
        .ok()
        .filter(|it| it.send(&name, None).is_ok())
    else {
        return Some(name.into());
    };
    let (readable, _) = channel.receive().ok()?;
    *running = Some(channel);
    Some(readable)
}
