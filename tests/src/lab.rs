//! The place where one test's processes run.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::environment::{hooks, in_vm, jitsym_path, test_jit_path};
use crate::process::{Outcome, Process};

/// A working directory that every user can write to, and perhaps namespaces. Declare it first, so
/// that it is dropped after its processes.
pub struct Lab {
    namespaces: Option<Namespaces>,
    directory: TempDir,
}

struct Namespaces {
    _init: Process,
    pid: File,
    mount: File,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    /// A lab in the tests' own namespaces.
    pub fn new() -> Self {
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("jitsym-test-").tempdir();
        let directory = directory.expect("a temporary directory");
        fs::set_permissions(&directory, Permissions::from_mode(0o777)).expect("it is ours");
        let namespaces = None;
        Self {
            namespaces,
            directory,
        }
    }

    /// A lab with its own pids, /proc and /tmp, where `--all` sees only the test's processes.
    pub fn isolated() -> Self {
        let mut lab = Self::new();
        let (jitsym, jit) = (jitsym_path(), test_jit_path());
        let kept = [Some(lab.directory.path()), jitsym.parent(), jit.parent()];
        let kept = kept.iter().flatten();
        let kept: Vec<_> = kept
            .map(|path| path.to_string_lossy().replace(' ', r"\s"))
            .collect();
        let script = format!(
            "unshare pid mount; fork {{ proc; tmpfs /tmp {}; say ready; wait }}; join",
            kept.join(" ")
        );
        let init = lab.spawn(lab.command(jit).args(["run", &script]));
        init.await_stdout("ready");
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", init.pid()));
        lab.namespaces = Some(Namespaces {
            pid: open("pid_for_children").expect("a pid namespace"),
            mount: open("mnt").expect("a mount namespace"),
            _init: init,
        });
        lab
    }

    /// The path of `name` in the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Puts a file in the working directory.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("the lab is writable");
    }

    /// A command to give to [`Lab::spawn`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        Process::prepare(&mut command);
        command.current_dir(&self.directory);
        // Tests often run under sudo, where jitsym would hand commands and files to the user.
        for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            command.env_remove(variable);
        }
        // A small machine would have only one.
        command.env("JITSYM_SYMBOLIZERS", "2");
        // No test may push to the user's backend.
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|it| it.as_bytes().starts_with(b"OTEL_")) {
            command.env_remove(name);
        }
        // Nor may one ask the user's debuginfod servers, or use their cache.
        command.env_remove("DEBUGINFOD_URLS");
        command.env("DEBUGINFOD_CACHE_PATH", self.path("debuginfod"));
        command
    }

    /// A jitsym command, with the hook set that the environment asks for.
    pub fn jitsym_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(jitsym_path());
        let (verb, rest) = arguments.split_first().expect("a subcommand");
        command.arg(verb);
        if matches!(*verb, "record" | "top" | "agent") {
            let has = |flags: &[&str]| rest.iter().any(|argument| flags.contains(argument));
            let targeted = has(&["-p", "--pid", "--cgroup", "--"]) && !has(&["-a", "--all"]);
            let contained = self.namespaces.is_some() || in_vm();
            assert!(targeted || contained, "only the VM may be profiled whole");
            let rate = rest.windows(2).find(|pair| pair[0] == "-F");
            let rate = rate.and_then(|pair| pair[1].parse::<u32>().ok());
            // A rate beyond the flag's range is refused before anything is sampled.
            let is_high = rate.is_some_and(|rate| (5001..=100_000).contains(&rate));
            assert!(!is_high || in_vm(), "rates above 5,000 Hz belong in the VM");
            command.args(hooks().iter().flat_map(|hooks| ["--hooks", hooks]));
        }
        command.args(rest);
        command
    }

    /// jitsym, in a mount namespace whose /proc/kallsyms has been through `sed` with the script `edit`.
    pub fn jitsym_with_kallsyms(&self, edit: &str, arguments: &[&str]) -> Command {
        let script = format!(
            "mount -t tmpfs none /mnt; sed '{edit}' /proc/kallsyms >/mnt/kallsyms
            mount --bind /mnt/kallsyms /proc/kallsyms; exec \"$0\" \"$@\""
        );
        let mut command = self.command("unshare");
        command.args(["-m", "sh", "-ec", &script]);
        command.arg(jitsym_path()).args(arguments);
        command
    }

    /// Runs jitsym to its end.
    #[track_caller]
    pub fn jitsym(&self, arguments: &[&str]) -> Outcome {
        self.spawn(&mut self.jitsym_command(arguments)).finish()
    }

    /// Runs a shell script, all of which must succeed, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut shell = self.spawn(self.command("sh").args(["-ec", script]));
        shell.finish().success().stdout
    }

    /// Starts a command. If it prints `START PID`, that process's perf map is removed afterwards.
    pub fn spawn(&self, command: &mut Command) -> Process {
        let child = match &self.namespaces {
            None => die_with_this_thread(command).spawn(),
            Some(namespaces) => namespaces.spawn(command, self.directory.path()),
        };
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Process::new(command, child, self.namespaces.is_none())
    }

    /// Starts a command ahead of the other tests' work, for a test that the wall clock bounds. The
    /// lead is small enough that the machine's own services still get their turn.
    pub fn spawn_urgent(&self, command: &mut Command) -> Process {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| check(libc::setpriority(libc::PRIO_PROCESS, 0, -5))) };
        self.spawn(command)
    }
}

/// A runner that is killed drops nothing, so the kernel must end its processes. Those in a lab's
/// own pid namespace end with its first process, which is started in this way.
fn die_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) }
}

impl Namespaces {
    fn spawn(&self, command: &mut Command, directory: &Path) -> io::Result<std::process::Child> {
        let mount = self.mount.as_raw_fd();
        let directory = CString::new(directory.as_os_str().as_bytes())?;
        // SAFETY: the closure only makes system calls, with a descriptor and a C string that live on.
        unsafe {
            command.pre_exec(move || {
                check(libc::setns(mount, libc::CLONE_NEWNS))?;
                check(libc::chdir(directory.as_ptr()))
            })
        };
        // A thread that has chosen a pid namespace for its children can start no more threads.
        let spawn = || {
            // SAFETY: the call has no preconditions.
            check(unsafe { libc::setns(self.pid.as_raw_fd(), libc::CLONE_NEWPID) })?;
            command.spawn()
        };
        thread::scope(|scope| scope.spawn(spawn).join().expect("it does not panic"))
    }
}

fn check(result: i32) -> io::Result<()> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
