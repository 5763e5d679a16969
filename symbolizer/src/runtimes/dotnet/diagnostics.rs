//! .NET's diagnostics protocol, by which a running process is made to write a perf map.
//!
//! The runtime listens on `dotnet-diagnostic-PID-START-socket` in its `TMPDIR`. Each connection carries
//! one command. Once the map is on, the runtime lists the methods that it has compiled, replies, and
//! then adds each new one before that runs.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::host::open::{OpenError, OpenFile};
use crate::host::{ProcessHandle, discover, socket};
use crate::profile::JitFormat;

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
/// The magic, the message's length, its command set and command, and two reserved bytes.
const HEADER_BYTES: usize = 20;
const PROCESS_COMMANDS: u8 = 4;
const DESCRIBE_PROCESS: u8 = 0;
const ENABLE_PERF_MAP: u8 = 5;
const DISABLE_PERF_MAP: u8 = 6;
// What is to be written.
const MAP_AND_DUMP: u32 = 1;
const MAP: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);
const AT_START: &str = "start it with DOTNET_PerfMapEnabled=3";

/// Why a process is not asked again.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("no thread could be started ({0}); raise `ulimit -u`")]
    NoThread(io::Error),
    #[error(
        "it has no diagnostics socket; drop DOTNET_EnableDiagnostics=0 and give it a writable TMPDIR, or {AT_START}"
    )]
    NoSocket,
    #[error(
        "cannot use {0} as its user ({1}); run jitsym as root or with CAP_SETUID and CAP_SETGID, or {AT_START}"
    )]
    Socket(PathBuf, io::Error),
    #[error("it would overwrite what is at {0}; remove that, if no other process uses it")]
    InTheWay(PathBuf),
    #[error("it did not answer ({0}); let it run if it is stopped, or {AT_START}")]
    NoAnswer(io::Error),
    #[error("it answered with error {0:#x}; asking needs .NET 8 or later, so {AT_START}")]
    Refused(u32),
    #[error("it could not create a file in {0}; let its user write there")]
    NoFile(PathBuf),
}

/// Output that jitsym has turned on. Dropping this turns it off, and removes the files: a map that
/// stops short would give old names to whatever the runtime compiles next.
pub(super) struct Output<'a> {
    process: &'a ProcessHandle,
    socket: PathBuf,
    directory: PathBuf,
    maps: [String; 2],
    dump: Option<String>,
    /// On which the reply is to come.
    request: UnixStream,
}

impl<'a> Output<'a> {
    /// Sends the request. `is_wanted` may call a wait off, here and below.
    pub(super) fn request(
        process: &'a ProcessHandle,
        wants_dump: bool,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self, Failure> {
        let socket = find_socket(process).ok_or(Failure::NoSocket)?;
        // A process that is stopped would act on the request when jitsym is no longer there to clean up.
        receive(&send(process, &socket, DESCRIBE_PROCESS, &[])?, is_wanted)?;
        let (directory, pid) = (output_directory(process), process.task().inner_pid);
        // The runtime would follow a link, and truncate what it finds. That may be another container's map.
        let is_free = |name: &&String| {
            matches!(
                process.peek_path(&directory.join(name)),
                Err(OpenError::Missing)
            )
        };
        let dump = Some(format!("jit-{pid}.dump")).filter(|name| wants_dump && is_free(&name));
        // Version 8 lists its assemblies in the second.
        let maps = [format!("perf-{pid}.map"), format!("perfinfo-{pid}.map")];
        if let Some(name) = maps.iter().find(|name| !is_free(name)) {
            return Err(Failure::InTheWay(directory.join(name)));
        }
        let what = if dump.is_some() { MAP_AND_DUMP } else { MAP };
        let request = send(process, &socket, ENABLE_PERF_MAP, &what.to_le_bytes())?;
        Ok(Self {
            process,
            socket,
            directory,
            maps,
            dump,
            request,
        })
    }

    /// Returns once the existing methods have been listed.
    pub(super) fn confirm(&self, is_wanted: &dyn Fn() -> bool) -> Result<(), Failure> {
        if let status @ 1.. = receive(&self.request, is_wanted)? {
            return Err(Failure::Refused(status));
        }
        let is_written = is_writing(self.process);
        is_written
            .then_some(())
            .ok_or_else(|| Failure::NoFile(self.directory.clone()))
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        let request = send(self.process, &self.socket, DISABLE_PERF_MAP, &[]);
        // The run does not wait long for the reply, so the files go first.
        let dump = self.process.act_in(&self.directory, |directory| {
            let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let open = |name| rustix::fs::openat(directory, name, flags, Mode::empty()).ok();
            let dump = self.dump.as_ref().and_then(open);
            for name in self.maps.iter().chain(&self.dump) {
                let _ = rustix::fs::unlinkat(directory, name, AtFlags::empty());
            }
            Ok(dump)
        });
        let _ = request.and_then(|request| receive(&request, &|| true));
        // Version 8 never closes its dump, which would keep its disk space, and its old names.
        if let Ok(Some(dump)) = dump {
            let _ = rustix::fs::ftruncate(dump, 0);
        }
    }
}

/// Whether it has a map open, or a dump other than one that jitsym has emptied.
pub(super) fn is_writing(process: &ProcessHandle) -> bool {
    discover::held_files(process, &[]).iter().any(|held| {
        let is_empty = |file: OpenFile| file.state().is_ok_and(|state| state.size == 0);
        held.format == JitFormat::PerfMap || !held.open(process).is_ok_and(is_empty)
    })
}

/// The path to which the process has bound its socket. Containers that share a network may have bound
/// the same one, so it goes by the process's descriptors.
fn find_socket(process: &ProcessHandle) -> Option<PathBuf> {
    let own: BTreeSet<_> = process.descriptors().map(|(_, target)| target).collect();
    let sockets = process.read("net/unix").ok()?;
    let sockets = String::from_utf8_lossy(&sockets);
    let mut paths = sockets.lines().filter_map(|line| {
        let (columns, path) = line.split_at(line.find('/')?);
        let inode = columns.strip_suffix(' ')?.rsplit(' ').next()?;
        own.contains(Path::new(&format!("socket:[{inode}]")))
            .then_some(path)
    });
    paths
        .find(|path| path.contains("/dotnet-diagnostic-"))
        .map(PathBuf::from)
}

/// Where the runtime puts its files. It ignores `TMPDIR` for those.
fn output_directory(process: &ProcessHandle) -> PathBuf {
    let environment = process.read("environ").unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    let chosen = ["DOTNET_PerfMapJitDumpPath=", "COMPlus_PerfMapJitDumpPath="]
        .iter()
        .find_map(|name| environment.split('\0').find_map(|it| it.strip_prefix(name)));
    let base = process.working_directory().unwrap_or_default();
    base.join(chosen.unwrap_or("/tmp"))
}

fn send(
    process: &ProcessHandle,
    path: &Path,
    command: u8,
    payload: &[u8],
) -> Result<UnixStream, Failure> {
    let (directory, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(Failure::NoSocket)?;
    let connected = process.act_in(directory, |directory| {
        socket::connect(
            directory,
            &name.to_string_lossy(),
            process.task().pid,
            TIMEOUT,
        )
    });
    let mut stream = connected.map_err(|error| Failure::Socket(path.to_owned(), error))?;
    let length = (HEADER_BYTES + payload.len()) as u8;
    let message = [
        MAGIC,
        &[length, 0, PROCESS_COMMANDS, command, 0, 0][..],
        payload,
    ]
    .concat();
    stream.write_all(&message).map_err(Failure::NoAnswer)?;
    Ok(stream)
}

/// The first word after a reply's header. For the perf map's commands, and for an error, it is a status.
fn receive(stream: &UnixStream, is_wanted: &dyn Fn() -> bool) -> Result<u32, Failure> {
    let (mut reply, deadline) = (Vec::new(), Instant::now() + TIMEOUT);
    stream
        .set_read_timeout(Some(POLL))
        .map_err(Failure::NoAnswer)?;
    let mut stream = stream.take(HEADER_BYTES as u64 + 4);
    while let Err(error) = stream.read_to_end(&mut reply) {
        if error.kind() != ErrorKind::WouldBlock || !is_wanted() || Instant::now() > deadline {
            return Err(Failure::NoAnswer(error));
        }
    }
    let word = reply.get(HEADER_BYTES..).and_then(<[u8]>::first_chunk);
    let word = word.ok_or(Failure::NoAnswer(ErrorKind::UnexpectedEof.into()))?;
    Ok(u32::from_le_bytes(*word))
}
