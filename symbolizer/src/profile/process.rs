//! What is known of a profiled process.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Pid, ProcessId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub id: ProcessId,
    pub pid: Pid,
    /// Its pid in its own namespace, where that is not jitsym's.
    pub inner_pid: Option<Pid>,
    /// The main thread's name.
    pub comm: String,
    pub deployment: Deployment,
    pub service: Service,
    /// The file names, without directories, of its executable and then of its libraries. They tell
    /// which runtime it is.
    pub binaries: Vec<String>,
    pub jit_files: Vec<JitFile>,
    /// Set once it has exited or exec'd.
    pub ended: Option<Timestamp>,
    /// Those of its runtime's switches, and of jitsym's, that hints speak of and that are known to be on.
    pub switches: Vec<String>,
    pub read_runtime: Option<ReadRuntime>,
}

/// Where its cgroup shows a process to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deployment {
    /// Its id, or its name where the engine has no ids. Older recordings have only 12 digits of an id.
    pub container: Option<String>,
    /// The uid of a Kubernetes pod.
    pub pod: Option<String>,
    /// A service of systemd, such as `nginx.service`.
    pub unit: Option<String>,
}

/// What a process's start tells of the service that it is part of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Service {
    /// Its own `OTEL_SERVICE_NAME`.
    pub declared: Option<String>,
    /// The script, jar, module or main class that its runtime was given, without directories.
    pub script: Option<String>,
}

/// A runtime that jitsym has a reader for, which names its functions from its memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReadRuntime {
    pub name: String,
    pub version: String,
    /// Otherwise the reader leaves this version alone.
    pub is_supported: bool,
}

impl Process {
    /// No sample of a process comes this long after its end.
    pub(crate) const LINGER: Duration = Duration::from_secs(60);

    /// Whether a stream that has reached `now` may still bring samples of it.
    pub(crate) fn may_be_sampled(&self, now: Timestamp) -> bool {
        self.ended.is_none_or(|ended| ended + Self::LINGER > now)
    }

    /// Its container as people call it: by its name, or by the first 12 digits of its id.
    pub(crate) fn container(&self) -> Option<&str> {
        let whole = self.deployment.container.as_deref()?;
        whole
            .get(..12)
            .filter(|_| whole.len() == 64)
            .or(Some(whole))
    }

    /// Gives it its executable's name, if its runtime has named the main thread for being that.
    pub(crate) fn named_for_program(mut self) -> Self {
        if let (true, Some(program)) = (self.comm.ends_with("MainThread"), self.binaries.first()) {
            self.comm = program.trim_end_matches(" (deleted)").into();
        }
        self
    }

    pub(crate) fn has_switch(&self, switch: &str) -> bool {
        self.switches.iter().any(|known| known == switch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum JitFormat {
    Jitdump,
    PerfMap,
}

/// A jitdump or a perf map, and how reading it has gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JitFile {
    /// As its process sees it.
    pub path: String,
    pub format: JitFormat,
    pub bytes_read: u64,
    /// Functions announced, replaced ones included.
    pub loads: u64,
    /// Lines and records that could not be used.
    pub damaged: u64,
    /// When it last changed, where that is known. For a snapshot, such as the JVM's, its age.
    pub written: Option<Timestamp>,
}
