//! Starts the command to be profiled.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::Stdio;

use rustix::process::{Gid, Resource, Rlimit, Uid};

use crate::host::user::InvokingUser;
use crate::runtimes::Additions;

/// A command, and where its output goes.
#[derive(Debug)]
pub(crate) struct Launch {
    /// Not empty.
    pub words: Vec<OsString>,
    /// To jitsym's own environment.
    pub additions: Additions,
    /// Each stream that is `None` is jitsym's own.
    pub stdin: Option<Stdio>,
    pub stdout: Option<Stdio>,
    pub stderr: Option<Stdio>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}; {remedy}")]
pub(crate) struct LaunchError {
    program: String,
    cause: io::Error,
    remedy: &'static str,
}

impl LaunchError {
    /// As shells have it.
    pub(crate) fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    }
}

impl Launch {
    /// `open_files` is the limit that jitsym was started with, before it raised its own.
    pub(super) fn spawn(self, open_files: Rlimit) -> Result<tokio::process::Child, LaunchError> {
        let program = self.words.first().cloned().unwrap_or_default();
        let mut command = std::process::Command::new(&program);
        command.args(self.words.iter().skip(1));
        command.envs(self.additions.variables());
        command.stdin(self.stdin.unwrap_or_else(Stdio::inherit));
        command.stdout(self.stdout.unwrap_or_else(Stdio::inherit));
        command.stderr(self.stderr.unwrap_or_else(Stdio::inherit));
        let user = InvokingUser::find();
        let mut groups: Vec<_> = user.iter().map(|user| user.gid).collect();
        if let Some((name, home, all_groups)) = user.and_then(InvokingUser::account) {
            command
                .env("USER", &name)
                .env("LOGNAME", &name)
                .env("HOME", home);
            groups = all_groups;
        }
        let groups = Vec::from_iter(groups.into_iter().map(Gid::from_raw));
        let ids = user.map(|user| (Uid::from_raw(user.uid), Gid::from_raw(user.gid)));
        let prepare = move || {
            rustix::process::setrlimit(Resource::Nofile, open_files)?;
            // The child has only this thread.
            if let Some((uid, gid)) = ids {
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_gid(gid)?;
                rustix::thread::set_thread_uid(uid)?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls, which is safe after a fork.
        unsafe { command.pre_exec(prepare) };
        tokio::process::Command::from(command)
            .spawn()
            .map_err(|cause| {
                let remedy = match (cause.kind(), user) {
                    (io::ErrorKind::NotFound, Some(_)) => "sudo resets PATH, so give its full path",
                    (io::ErrorKind::NotFound, None) => "check its name and PATH",
                    _ => "check that it is a program that you may run",
                };
                LaunchError {
                    program: program.to_string_lossy().into_owned(),
                    cause,
                    remedy,
                }
            })
    }
}
