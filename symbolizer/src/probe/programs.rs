//! Loads the eBPF programs and attaches them. Every attachment is a descriptor and nothing is
//! pinned, so all of it goes when jitsym does, however it ends.

use std::fs::File;
use std::os::fd::{AsFd as _, AsRawFd as _};

use anyhow::Context as _;
use aya::maps::{CgroupArray, Map};
use aya::programs::perf_event::{
    PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy, SoftwareEvent,
};
use aya::programs::{
    FEntry, FExit, Iter, KProbe, PerfEvent, Program, ProgramFd, RawTracePoint,
    RawTracePointRunOptions, TestRun as _,
};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use aya_obj::btf::BtfKind;

use super::abi::Settings;
use super::error::{Attempt as _, ProbeError, root_cause};
use crate::profile::HookSet;

static OBJECT: &[u8] = aya::include_bytes_aligned!("jitsym.bpf.o");

const LIFETIME_PROGRAMS: [(&str, &str); 3] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
];
/// How the names of the programs begin that the sampler calls.
const CAPTURER: &str = "capture_";
/// The compiler may have given the function a suffix.
const RESUME_FUNCTIONS: [&str; 2] = ["finish_task_switch.isra.0", "finish_task_switch"];
const MAX_THREADS: u32 = 1 << 18;
const MMAP_PROGRAM: (&str, &str) = ("on_mmap_file", "security_mmap_file");
const WRITE_PROGRAMS: [(&str, &str); 2] = [("on_write", "vfs_write"), ("on_writev", "vfs_writev")];

// SAFETY: it is `repr(C)` and holds only `u32`s.
unsafe impl aya::Pod for Settings {}

/// Passes the kernel programs' log lines on, marked as theirs.
pub(super) struct KernelLog;

impl log::Log for KernelLog {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        log::debug!("ebpf: {}", record.args());
    }

    fn flush(&self) {}
}

/// The kind of program that takes a sample. It can call only programs of its own kind.
#[derive(Clone, Copy)]
pub(super) enum Hook {
    Timer,
    Tracepoint,
    Kprobe,
}

pub(super) struct Programs {
    ebpf: Ebpf,
}

fn parsed(btf: &anyhow::Result<Btf>) -> anyhow::Result<&Btf> {
    btf.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
}

impl Programs {
    /// Creates the maps. No program runs yet. `settings` is called once aya has had its time.
    pub(super) fn load(
        settings: impl FnOnce() -> Result<Settings, ProbeError>,
    ) -> Result<(Self, EbpfLogger<KernelLog>), ProbeError> {
        let log_level = if log::log_enabled!(log::Level::Debug) {
            aya_log::Level::Debug as u8
        } else {
            0
        };
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        let settings = settings()?;
        let mut ebpf = loader
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SAMPLES", settings.ring_bytes)
            .map_max_entries("EVENTS", settings.ring_bytes)
            .map_max_entries(
                "WAITS",
                if settings.wait_period > 0 {
                    MAX_THREADS
                } else {
                    1
                },
            )
            .load(OBJECT)
            .to("create the eBPF maps")?;
        let logger = EbpfLogger::init_with_logger(&mut ebpf, KernelLog).to("open the eBPF log")?;
        let mut programs = Self { ebpf };
        programs.find_level().to("run an eBPF program")?;
        Ok((programs, logger))
    }

    fn find_level(&mut self) -> anyhow::Result<()> {
        let program = self.program::<RawTracePoint>("find_level")?;
        program.load()?;
        program.test_run(RawTracePointRunOptions::default())?;
        Ok(program.unload()?)
    }

    pub(super) fn take_map<M>(&mut self, name: &str) -> Result<M, ProbeError>
    where
        M: TryFrom<Map, Error = aya::maps::MapError>,
    {
        let map = self
            .ebpf
            .take_map(name)
            .with_context(|| format!("no map {name}"));
        map.and_then(|map| Ok(M::try_from(map)?))
            .to("open an eBPF map")
    }

    pub(super) fn set_cgroup(&mut self, cgroup: &File) -> Result<(), ProbeError> {
        let map = self.ebpf.map_mut("CGROUP").context("no map CGROUP");
        map.and_then(|map| Ok(CgroupArray::try_from(map)?.set(0, cgroup.as_raw_fd(), 0)?))
            .to("select the cgroup")
    }

    fn program<'a, P>(&'a mut self, name: &str) -> anyhow::Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = aya::programs::ProgramError>,
    {
        Ok(self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("no program {name}"))?
            .try_into()?)
    }

    fn attach_tracepoint(&mut self, (name, tracepoint): (&str, &str)) -> anyhow::Result<()> {
        let program = self.program::<RawTracePoint>(name)?;
        program.load()?;
        program.attach(tracepoint)?;
        Ok(())
    }

    fn attach_fentry(&mut self, btf: &anyhow::Result<Btf>) -> anyhow::Result<()> {
        let btf = parsed(btf)?;
        let program = self.program::<FEntry>(MMAP_PROGRAM.0)?;
        program.load(MMAP_PROGRAM.1, btf)?;
        program.attach()?;
        for (name, function) in WRITE_PROGRAMS {
            let program = self.program::<FExit>(name)?;
            program.load(function, btf)?;
            program.attach()?;
        }
        Ok(())
    }

    /// Takes away a partly attached fentry set, or its events would come twice.
    fn unload_fentry(&mut self) {
        let _ = self.program::<FEntry>(MMAP_PROGRAM.0).map(FEntry::unload);
        for (name, _) in WRITE_PROGRAMS {
            let _ = self.program::<FExit>(name).map(FExit::unload);
        }
    }

    /// Attaches everything but the sampler, with the wanted hook set or else the best that works.
    pub(super) fn attach_watchers(
        &mut self,
        wanted: Option<HookSet>,
        btf: &anyhow::Result<Btf>,
    ) -> Result<HookSet, ProbeError> {
        for program in LIFETIME_PROGRAMS {
            self.attach_tracepoint(program)
                .to("attach to the process tracepoints")?;
        }
        if wanted != Some(HookSet::Tracepoint) {
            match self.attach_fentry(btf).map_err(|error| root_cause(&error)) {
                Ok(()) => return Ok(HookSet::Fentry),
                Err(cause) if wanted.is_some() => return Err(ProbeError::FentryRefused(cause)),
                Err(cause) => log::debug!("using tracepoints, as fentry is refused: {cause}"),
            }
            self.unload_fentry();
        }
        self.attach_tracepoint(("on_syscall_exit", "sys_exit"))
            .to("attach to the sys_exit tracepoint")?;
        Ok(HookSet::Tracepoint)
    }

    pub(super) fn load_sampler(&mut self) -> Result<(), ProbeError> {
        self.program::<PerfEvent>("on_sample")
            .and_then(|program| Ok(program.load()?))
            .to("load the sampler")
    }

    /// The programs that capture a runtime's frames.
    pub(super) fn capturer_names(&self) -> Vec<String> {
        let names = self.ebpf.programs().map(|(name, _)| name.to_owned());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(CAPTURER)).collect();
        names.sort();
        names
    }

    pub(super) fn load_capturer(&mut self, name: &str, hook: Hook) -> anyhow::Result<&ProgramFd> {
        macro_rules! load {
            ($kind:ty, $prefix:literal) => {{
                let program = self.program::<$kind>(&format!("{}{name}", $prefix))?;
                program.load()?;
                Ok(program.fd()?)
            }};
        }
        match hook {
            Hook::Timer => load!(PerfEvent, ""),
            Hook::Tracepoint => load!(RawTracePoint, "tp_"),
            Hook::Kprobe => load!(KProbe, "kp_"),
        }
    }

    /// Attaches the program that runs when a thread has the CPU again. It has nothing to do yet.
    pub(super) fn attach_resumes(&mut self, btf: &anyhow::Result<Btf>) -> Result<Hook, ProbeError> {
        let mut attach = || -> anyhow::Result<_> {
            let btf = parsed(btf)?;
            self.program::<Iter>("list_blocked")?.load("task", btf)?;
            // There is one try: the first program to load decides the type of all that it may call.
            let tracepoint = btf.id_by_type_name_kind("btf_trace_sched_exit_tp", BtfKind::Typedef);
            if tracepoint.is_ok() {
                self.attach_tracepoint(("tp_resume", "sched_exit_tp"))?;
                return Ok(Hook::Tracepoint);
            }
            let program = self.program::<KProbe>("kp_resume")?;
            program.load()?;
            let attached = program.attach(RESUME_FUNCTIONS[0], 0);
            attached.or_else(|_| program.attach(RESUME_FUNCTIONS[1], 0))?;
            Ok(Hook::Kprobe)
        };
        attach().map_err(|error| ProbeError::WaitsRefused(root_cause(&error)))
    }

    /// From now on, waits are timed.
    pub(super) fn attach_switches(&mut self) -> Result<(), ProbeError> {
        let attached = self.attach_tracepoint(("on_switch", "sched_switch"));
        attached.map_err(|error| ProbeError::WaitsRefused(root_cause(&error)))
    }

    pub(super) fn detach_waits(&mut self) {
        for name in ["on_switch", "tp_resume"] {
            let _ = self
                .program::<RawTracePoint>(name)
                .map(RawTracePoint::unload);
        }
        let _ = self.program::<KProbe>("kp_resume").map(KProbe::unload);
    }

    /// Reading the file runs the iterator.
    pub(super) fn list_blocked(&mut self) -> anyhow::Result<File> {
        let program = self.program::<Iter>("list_blocked")?;
        let link = program.attach()?;
        Ok(program.take_link(link)?.into_file()?)
    }

    /// Samples one CPU until the link is dropped. The software clock works without hardware counters.
    pub(super) fn sample(&mut self, cpu: u32, period: u32) -> Result<PerfEventLink, ProbeError> {
        let mut attach = || -> anyhow::Result<_> {
            let program = self.program::<PerfEvent>("on_sample")?;
            let link = program.attach(
                PerfEventConfig::Software(SoftwareEvent::CpuClock),
                PerfEventScope::AllProcessesOneCpu { cpu },
                SamplePolicy::Period(period.into()),
                false,
            )?;
            Ok(program.take_link(link)?)
        };
        attach().to("open the cpu-clock sampling event")
    }

    /// How often the kernel skipped a watcher because it was already running on that CPU. Each time
    /// may have been a write to a JIT file.
    pub(super) fn skipped_runs(&self) -> u64 {
        let watchers = self.ebpf.programs().filter(|(name, _)| {
            name.starts_with("on_") && !["on_sample", "on_switch"].contains(name)
        });
        let skips = watchers.filter_map(|(_, program)| {
            let descriptor = program.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            info.lines().find_map(|line| {
                line.strip_prefix("recursion_misses:")?
                    .trim()
                    .parse::<u64>()
                    .ok()
            })
        });
        skips.sum()
    }
}
