//! HotSpot's attach protocol.
//!
//! A JVM that gets SIGQUIT while /tmp/.attach_pidN exists starts to listen on /tmp/.java_pidN, where
//! N is its pid in its own namespace. Each connection then carries one command.

use std::io::{self, ErrorKind, Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::Signal;

use super::readiness::{self, Readiness};
use crate::formats::names;
use crate::host::discover;
use crate::host::open::OpenError;
use crate::host::{ProcessHandle, socket};
use crate::profile::JitFormat;

/// HotSpot ignores TMPDIR and java.io.tmpdir for these files.
const DIRECTORY: &str = "/tmp";
/// The protocol's version, the operation and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
const MAX_REPLY_BYTES: u64 = 4096;
const POLL: Duration = Duration::from_millis(10);
/// How long a JVM may take to start, then to listen, and then to answer.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(20);
/// The signal is sent a second time after this long. One that comes just as the JVM starts is lost.
const RESEND_AFTER: Duration = Duration::from_secs(3);
const SOCKET_DELAY: Duration = Duration::from_secs(1);
const AT_EXIT: &str = "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

/// Why a JVM is not asked again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it has exited, or the run is over")]
    Gone,
    #[error("no thread could be started ({0}); raise `ulimit -u`")]
    NoThread(io::Error),
    #[error("attaching is disabled; drop -XX:+DisableAttachMechanism, or {AT_EXIT}")]
    Disabled,
    #[error(
        "it neither listens nor handles SIGQUIT, so it is not signalled; drop -Xrs, or {AT_EXIT}"
    )]
    NoHandler,
    #[error(
        "it is embedded in a program that may have its own use for SIGQUIT; \
         give it -XX:+StartAttachListener"
    )]
    Embedded,
    #[error("cannot use {DIRECTORY}/{0} as its user ({1}); {2}")]
    File(String, io::Error, &'static str),
    #[error("cannot signal it ({0}); run jitsym as root, or with CAP_KILL")]
    Signal(io::Error),
    #[error("it did not start to listen within {} s; {AT_EXIT}", ATTACH_TIMEOUT.as_secs())]
    Deaf,
    #[error("it would overwrite what is at {0} ({1}); remove that")]
    MapInTheWay(String, OpenError),
    #[error("it did not answer ({0}); {AT_EXIT}")]
    NoAnswer(io::Error),
    #[error("it answered `{0}`; perf maps need Java 17 or later")]
    Refused(String),
    #[error("it could not create {0}; let its user write there")]
    NoMap(String),
}

/// A JVM that is on its way out fails in many ways, and none is worth a warning.
fn unless_gone(process: &ProcessHandle, failure: Failure) -> Failure {
    if process.link("exe").is_some() {
        failure
    } else {
        Failure::Gone
    }
}

/// The attach file, which dropping this removes.
struct Trigger<'a> {
    process: &'a ProcessHandle,
    name: String,
    is_ours: bool,
}

impl<'a> Trigger<'a> {
    fn create(process: &'a ProcessHandle) -> Result<Self, Failure> {
        let name = format!(".attach_pid{}", process.task().inner_pid);
        let created = process.act_in(DIRECTORY, |directory| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            match rustix::fs::openat(directory, &name, flags, Mode::RUSR | Mode::WUSR) {
                Ok(_) => Ok(true),
                // Another tool's will do, unless the JVM would ignore it for its owner.
                Err(errno @ rustix::io::Errno::EXIST) => {
                    let there = process.peek_path(format!("{DIRECTORY}/{name}").as_ref());
                    let owned = there.and_then(|there| process.check_owner(there.state.owner));
                    owned.map(|()| false).map_err(|_| errno.into())
                }
                Err(errno) => Err(errno.into()),
            }
        });
        match created {
            Ok(is_ours) => Ok(Self {
                process,
                name,
                is_ours,
            }),
            Err(error) => {
                let remedy =
                    "run jitsym as root, and give the JVM a writable /tmp without that file";
                Err(Failure::File(name, error, remedy))
            }
        }
    }
}

impl Drop for Trigger<'_> {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = self.process.act_in(DIRECTORY, |directory| {
                Ok(rustix::fs::unlinkat(
                    directory,
                    &self.name,
                    AtFlags::empty(),
                )?)
            });
        }
    }
}

/// A connection, or `None` if the JVM does not listen yet.
fn try_connect(process: &ProcessHandle) -> Result<Option<UnixStream>, Failure> {
    let task = process.task();
    let name = format!(".java_pid{}", task.inner_pid);
    let connected = process.act_in(DIRECTORY, |directory| {
        socket::connect(directory, &name, task.pid, ATTACH_TIMEOUT)
    });
    match connected {
        Ok(stream) => Ok(Some(stream)),
        // An earlier owner of the pid may have left its socket behind.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(Failure::File(
            name,
            error,
            "run jitsym as root or with CAP_SETUID and CAP_SETGID, and if it is another program's, remove it",
        )),
    }
}

/// Connects to a JVM, first making it listen if it does not. `sleep` may call the attempt off.
pub(super) fn connect(
    process: &ProcessHandle,
    read_memory: bool,
    sleep: impl FnMut(Duration) -> Result<(), Failure>,
) -> Result<UnixStream, Failure> {
    connect_retrying(process, read_memory, sleep).map_err(|failure| unless_gone(process, failure))
}

fn connect_retrying(
    process: &ProcessHandle,
    read_memory: bool,
    mut sleep: impl FnMut(Duration) -> Result<(), Failure>,
) -> Result<UnixStream, Failure> {
    let start = Instant::now();
    let (mut trigger, mut signalled) = (None, Vec::<Instant>::new());
    loop {
        if let Some(stream) = try_connect(process)? {
            return Ok(stream);
        }
        match signalled[..] {
            [first, _] if first.elapsed() > ATTACH_TIMEOUT => return Err(Failure::Deaf),
            [_, _] => {}
            [first] if first.elapsed() < RESEND_AFTER => {}
            _ => match readiness::of(process, read_memory) {
                Readiness::AttachDisabled => return Err(Failure::Disabled),
                Readiness::Embedded => return Err(Failure::Embedded),
                // Under -Xrs the listening thread is up a moment before its socket.
                Readiness::NoHandler if start.elapsed() < SOCKET_DELAY => {}
                Readiness::Starting if start.elapsed() < ATTACH_TIMEOUT => {}
                Readiness::NoHandler | Readiness::Starting => return Err(Failure::NoHandler),
                Readiness::Ready => {
                    if trigger.is_none() {
                        trigger = Some(Trigger::create(process)?);
                    }
                    process.signal(Signal::QUIT).map_err(Failure::Signal)?;
                    signalled.push(Instant::now());
                }
            },
        }
        sleep(POLL.max(start.elapsed() / 8))?;
    }
}

/// Has the JVM write its map, and returns when it has.
pub(super) fn write_map(process: &ProcessHandle, mut stream: UnixStream) -> Result<(), Failure> {
    // The JVM would follow a link there, and truncate what it finds.
    let path = names::usual_map_path(process.task().inner_pid);
    let there = process.peek_path(&path);
    match there.and_then(|there| process.check_owner(there.state.owner)) {
        Ok(()) | Err(OpenError::Missing) => {}
        Err(error) => return Err(Failure::MapInTheWay(path.display().to_string(), error)),
    }
    // An agent inside it keeps that file up to date, and its lines must not be lost.
    let held = discover::held_files(process, &[]);
    if held.iter().any(|held| held.format == JitFormat::PerfMap) {
        return Ok(());
    }
    let mut reply = Vec::new();
    let exchange = stream
        .write_all(REQUEST)
        .and_then(|()| stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply));
    match exchange {
        // It reports success whether or not it could create the file.
        Ok(_) => check_reply(&String::from_utf8_lossy(&reply)).and_then(|()| {
            match process.peek_path(&path) {
                Err(OpenError::Missing) => Err(Failure::NoMap(path.display().to_string())),
                _ => Ok(()),
            }
        }),
        Err(error) => Err(Failure::NoAnswer(error)),
    }
    .map_err(|failure| unless_gone(process, failure))
}

/// A reply is a status on a line of its own, and then the command's output.
fn check_reply(reply: &str) -> Result<(), Failure> {
    let mut lines = reply.lines();
    match lines.next() {
        Some("0") => Ok(()),
        Some(status) => Err(Failure::Refused(lines.next().unwrap_or(status).to_owned())),
        None => Err(Failure::NoAnswer(ErrorKind::UnexpectedEof.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jvm_without_the_command_is_quoted_and_told_what_it_needs() {
        assert!(check_reply("0\n").is_ok());
        let old = check_reply("-1\nUnknown diagnostic command\n").unwrap_err();
        assert_eq!(
            old.to_string(),
            "it answered `Unknown diagnostic command`; perf maps need Java 17 or later"
        );
        assert!(matches!(check_reply(""), Err(Failure::NoAnswer(_))));
    }
}
