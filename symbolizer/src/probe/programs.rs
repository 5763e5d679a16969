//! Loads the eBPF programs and attaches them. Every attachment is a descriptor and nothing is
//! pinned, so all of it goes when jitsym does, however it ends.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd as _, AsRawFd as _};

use anyhow::{Context as _, anyhow};
use aya::maps::{CgroupArray, Map};
use aya::programs::{
    Iter, KProbe, PerfEvent, Program, ProgramFd, RawTracePoint, RawTracePointRunOptions,
    TestRun as _,
};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use aya_obj::btf::BtfKind;
use aya_obj::generated::{BPF_F_NO_PREALLOC, bpf_attr, bpf_cmd, bpf_prog_info};
use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

use super::abi::{Settings, lane};
use super::error::{Attempt as _, ProbeError, root_cause};
use super::{preflight, usercopy};

static OBJECT: &[u8] = aya::include_bytes_aligned!("jitsym.bpf.o");

/// How the names of the programs begin that the sampler calls.
pub(super) const CAPTURER: &str = "capture_";
/// The compiler may have given the function a suffix.
const RESUME_FUNCTIONS: [&str; 2] = ["finish_task_switch.isra.0", "finish_task_switch"];
const MAX_THREADS: u32 = 1 << 18;
/// Where a map's definition has its flags.
const MAP_FLAGS: usize = 16;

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

pub(super) fn parsed(btf: &anyhow::Result<Btf>) -> anyhow::Result<&Btf> {
    btf.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// The object with every hash map allocated beforehand. aya has no way to change a map's flags.
fn preallocating_object() -> anyhow::Result<Vec<u8>> {
    let (file, mut bytes) = (object::File::parse(OBJECT)?, OBJECT.to_vec());
    let maps = file.section_by_name("maps").context("no maps")?;
    let (start, _) = maps.file_range().context("no maps")?;
    let symbols = file.symbols();
    for map in symbols.filter(|it| it.section_index() == Some(maps.index())) {
        bytes[(start + map.address()) as usize + MAP_FLAGS] &= !(BPF_F_NO_PREALLOC as u8);
    }
    Ok(bytes)
}

/// Zero on a kernel that keeps no such count. aya does not pass it on.
fn recursion_misses(program: &ProgramFd) -> Option<u64> {
    // SAFETY: both hold only integers.
    let (mut info, mut request): (bpf_prog_info, bpf_attr) = unsafe { std::mem::zeroed() };
    request.info.bpf_fd = program.as_fd().as_raw_fd().cast_unsigned();
    request.info.info_len = size_of_val(&info) as u32;
    request.info.info = &raw mut info as u64;
    let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_int;
    // SAFETY: both outlive the call, and have the stated sizes.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            &raw mut request,
            size_of_val(&request),
        )
    };
    (result == 0).then_some(info.recursion_misses)
}

/// Runs a program which is never attached, with one argument. Zero is a failure.
pub(super) fn run(program: &RawTracePoint, argument: u64) -> u32 {
    let mut options = RawTracePointRunOptions::default();
    options.args[0] = argument;
    program.test_run(options).map_or(0, |it| it.return_value)
}

fn load_capturer(program: &mut Program) -> anyhow::Result<()> {
    match program {
        Program::PerfEvent(it) => Ok(it.load()?),
        Program::RawTracePoint(it) => Ok(it.load()?),
        other => Ok(<&mut KProbe>::try_from(other)?.load()?),
    }
}

impl Programs {
    /// Creates the maps. No program runs yet. `settings` is called once aya has had its time, and also says
    /// whether maps may allocate as they grow.
    pub(super) fn load(
        settings: impl FnOnce() -> Result<(Settings, bool), ProbeError>,
    ) -> Result<(Self, EbpfLogger<KernelLog>), ProbeError> {
        let log_level = if log::log_enabled!(log::Level::Debug) {
            aya_log::Level::Debug as u8
        } else {
            0
        };
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        let (settings, maps_may_grow) = settings()?;
        let object = match maps_may_grow {
            true => Cow::Borrowed(OBJECT),
            false => preallocating_object().to("create the eBPF maps")?.into(),
        };
        let (threads, lanes) = match settings.wait_period {
            0 => (1, 1),
            _ => (MAX_THREADS, lane::COUNT),
        };
        let mut ebpf = loader
            .override_global("SETTINGS", &settings, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SAMPLES", settings.sample_ring_bytes)
            .map_max_entries("EVENTS", settings.event_ring_bytes)
            .map_max_entries("WAITS", threads)
            .map_max_entries("SCRATCH", lanes)
            .load(&object)
            .to("create the eBPF maps")
            .map_err(|error| preflight::explain(error, maps_may_grow))?;
        let logger = EbpfLogger::init_with_logger(&mut ebpf, KernelLog).to("open the eBPF log")?;
        let mut programs = Self { ebpf };
        let calibrated = programs.calibrate();
        calibrated.map_err(|error| preflight::explain(error, maps_may_grow))?;
        usercopy::check(|| programs.runner("peek"))?;
        Ok((programs, logger))
    }

    fn calibrate(&mut self) -> Result<(), ProbeError> {
        match self.runner("calibrate")?(0) {
            0 => Err(anyhow!("it finds no registers")).to("run an eBPF program"),
            _ => Ok(()),
        }
    }

    /// Loads a program, and returns a function to [`run`] it.
    fn runner<'a>(&'a mut self, name: &str) -> Result<impl Fn(u64) -> u32 + use<'a>, ProbeError> {
        let program = self.program::<RawTracePoint>(name);
        let loaded = program.and_then(|it| Ok(it.load().map(|()| it)?));
        let program = &*loaded.to("load an eBPF program")?;
        Ok(|argument| run(program, argument))
    }

    pub(super) fn map(&self, name: &str) -> anyhow::Result<&Map> {
        let map = self.ebpf.map(name);
        map.with_context(|| format!("no map {name}"))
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

    pub(super) fn program<'a, P>(&'a mut self, name: &str) -> anyhow::Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = aya::programs::ProgramError>,
    {
        Ok(self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("no program {name}"))?
            .try_into()?)
    }

    pub(super) fn attach_tracepoint(
        &mut self,
        (name, tracepoint): (&str, &str),
    ) -> anyhow::Result<()> {
        let program = self.program::<RawTracePoint>(name)?;
        program.load()?;
        program.attach(tracepoint)?;
        Ok(())
    }

    pub(super) fn load_sampler(&mut self) -> Result<(), ProbeError> {
        self.program::<PerfEvent>("on_sample")
            .and_then(|program| Ok(program.load()?))
            .to("load the sampler")
    }

    /// Loads the programs that capture a runtime's frames, side by side, since every start waits for the
    /// verifier. It returns them in the order of their names.
    pub(super) fn load_capturers(
        &mut self,
        hook: Hook,
    ) -> Vec<(String, anyhow::Result<&ProgramFd>)> {
        let prefix = match hook {
            Hook::Timer => "",
            Hook::Tracepoint => "tp_",
            Hook::Kprobe => "kp_",
        };
        let programs = self.ebpf.programs_mut().filter_map(|(name, program)| {
            let name = name
                .strip_prefix(prefix)
                .filter(|it| it.starts_with(CAPTURER))?;
            Some((name.to_owned(), (program, Ok(()))))
        });
        let mut programs: BTreeMap<_, (_, anyhow::Result<()>)> = programs.collect();
        std::thread::scope(|scope| {
            for (program, outcome) in programs.values_mut() {
                // If there is no thread for it, it shows as not loaded.
                let _ = std::thread::Builder::new()
                    .spawn_scoped(scope, || *outcome = load_capturer(program));
            }
        });
        let loaded = programs.into_iter().map(|(name, (program, outcome))| {
            let program: &Program = program;
            (name, outcome.and_then(|()| Ok(program.fd()?)))
        });
        loaded.collect()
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

    pub(super) fn sampler(&mut self) -> Result<&ProgramFd, ProbeError> {
        let program = self.program::<PerfEvent>("on_sample");
        program.and_then(|it| Ok(it.fd()?)).to("load the sampler")
    }

    /// How often the kernel skipped a watcher because it was already running on that CPU. Each time
    /// may have been a write to a JIT file.
    pub(super) fn skipped_runs(&self) -> u64 {
        let watchers = self.ebpf.programs().filter(|(name, _)| {
            name.starts_with("on_") && !["on_sample", "on_switch"].contains(name)
        });
        let skips = watchers.filter_map(|(_, program)| recursion_misses(program.fd().ok()?));
        skips.sum()
    }
}
