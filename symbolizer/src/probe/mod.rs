//! The kernel boundary: loads the eBPF programs and perf events, and merges what they report into
//! one stream of events in time order.

#[expect(dead_code, reason = "the kernel programs use the rest")]
mod abi;
mod blocked;
mod btf;
mod capturers;
mod config;
mod decode;
mod error;
mod kernel_names;
mod kernel_types;
mod perf_event;
pub(crate) mod preflight;
mod programs;
mod sampling;
mod side_band;
mod usercopy;
mod wakeup;
mod watchers;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use tokio::task::JoinSet;

use self::blocked::Blocked;
pub(crate) use self::btf::BTF_PATH;
pub(crate) use self::capturers::Capturers;
pub(crate) use self::config::{Config, DEFAULT_STACK_BYTES, MAX_FREQUENCY, MAX_STACK_BYTES, Scope};
use self::error::Attempt as _;
pub(crate) use self::error::ProbeError;
use self::kernel_types::KernelTypes;
use self::programs::{KernelLog, Programs};
use self::side_band::SideBand;
use self::wakeup::Wakeup;
use crate::event::{Event, EventBatch, EventKind, ProgramKey};
use crate::host::clock;
use crate::mutex::lock;
use crate::profile::{HookSet, Losses};
use crate::units::{Address, Pid, Timestamp};

/// How often to look for CPUs that have come online, and for skipped watchers.
const HOUSEKEEPING: Duration = Duration::from_secs(1);
/// The same while there are no events.
const IDLE_HOUSEKEEPING: Duration = Duration::from_secs(5);

// SAFETY: it is `repr(C)` and holds only `u64`s.
unsafe impl aya::Pod for abi::Counters {}

struct Cpu {
    side_band: SideBand,
    sampler: Option<OwnedFd>,
    /// Dropping it ends the task that waits on the side band.
    _waiter: JoinSet<()>,
}

pub(crate) struct Probe {
    config: Config,
    hooks: HookSet,
    started: Timestamp,
    programs: Arc<Mutex<Programs>>,
    targets: HashMap<MapData, u32, u32>,
    blocked: Option<Blocked>,
    log: EbpfLogger<KernelLog>,
    rings: [RingBuf<MapData>; 2],
    pieces: decode::Pieces,
    counters: PerCpuArray<MapData, abi::Counters>,
    watched: Arc<Mutex<HashMap<MapData, u32, [u64; abi::WATCHED_BUFFERS]>>>,
    known_programs: Arc<Mutex<HashMap<MapData, u64, u32>>>,
    is_dozing: Array<MapData, u32>,
    capturers: Arc<Capturers>,
    cpus: BTreeMap<u32, Cpu>,
    side_band_bytes: usize,
    wakeup: Wakeup,
    _waiters: JoinSet<()>,
    /// Events from during the last drain. Another ring may hold earlier ones.
    held_back: Vec<Event>,
    lost: Losses,
    skipped_runs: u64,
    urgent_samples: u64,
    last_housekeeping: Timestamp,
}

fn online_cpus() -> Result<Vec<u32>, ProbeError> {
    aya::util::online_cpus()
        .map_err(|(_, error)| error)
        .to("list the online CPUs")
}

impl Probe {
    /// Starts watching and sampling. It must be called inside a tokio runtime.
    pub(crate) fn start(config: Config) -> Result<Self, ProbeError> {
        let own_pid = [Pid(std::process::id())];
        let (scope, listed, role, cgroup) = match &config.scope {
            Scope::All => (abi::scope::ALL, &[][..], 0, None),
            Scope::Cgroup(path) => (
                abi::scope::CGROUP,
                &[][..],
                0,
                Some(preflight::open_cgroup(path)?),
            ),
            Scope::Pids(pids) => (abi::scope::LISTED, &pids[..], abi::role::PROFILED, None),
            Scope::Launched => (abi::scope::LISTED, &own_pid[..], abi::role::LAUNCHER, None),
        };
        preflight::check_privileges()?;
        preflight::check_frequency(config.frequency)?;
        let _memlock = preflight::MemlockLifted::new();
        let may_use_fentry = config.hooks.is_none_or(|it| it == HookSet::Fentry);
        let kernel_types = KernelTypes::read(config.off_cpu || may_use_fentry)?;
        let cpus = online_cpus()?;
        let (mut programs, log) = Programs::load(|| {
            let layout = kernel_types.layout()?;
            let settings = config.settings(scope, cpus.len(), &layout)?;
            Ok((settings, layout.has_bpf_allocator))
        })?;
        if let Some(cgroup) = cgroup {
            programs.set_cgroup(&cgroup)?;
        }
        programs.load_sampler()?;
        let btf = LazyCell::new(|| kernel_types.parsed());
        let waits = config
            .off_cpu
            .then(|| programs.attach_resumes(&btf))
            .transpose()?;
        let capturers = Arc::new(Capturers::load(&mut programs, config.captures, waits)?);
        let hooks = programs.attach_watchers(config.hooks, &btf)?;
        let mut targets: HashMap<_, u32, u32> = programs.take_map("TARGETS")?;
        for pid in listed {
            targets.insert(pid.0, role, 0).to("select the processes")?;
        }

        let rings: [RingBuf<_>; 2] = [programs.take_map("SAMPLES")?, programs.take_map("EVENTS")?];
        let (wakeup, mut waiters) = (Wakeup::default(), JoinSet::new());
        for ring in &rings {
            wakeup.connect(ring, &mut waiters)?;
        }
        if log::log_enabled!(log::Level::Debug) {
            wakeup.connect(&log, &mut waiters)?;
        }
        let mut probe = Self {
            counters: programs.take_map("COUNTERS")?,
            watched: Arc::new(Mutex::new(programs.take_map("WATCHED")?)),
            known_programs: Arc::new(Mutex::new(programs.take_map("PROGRAMS")?)),
            is_dozing: programs.take_map("IS_DOZING")?,
            capturers,
            side_band_bytes: config.side_band_bytes(cpus.len()),
            config,
            hooks,
            started: clock::now(),
            programs: Arc::new(Mutex::new(programs)),
            targets,
            blocked: None,
            log,
            rings,
            pieces: decode::Pieces::default(),
            cpus: BTreeMap::new(),
            wakeup,
            _waiters: waiters,
            held_back: Vec::new(),
            lost: Losses::default(),
            skipped_runs: 0,
            urgent_samples: 0,
            last_housekeeping: clock::now(),
        };
        for cpu in cpus {
            probe.add_cpu(cpu)?;
        }
        if probe.config.off_cpu {
            probe.watch_waits()?;
        }
        Ok(probe)
    }

    fn programs(&self) -> MutexGuard<'_, Programs> {
        lock(&self.programs)
    }

    fn watch_waits(&mut self) -> Result<(), ProbeError> {
        self.programs().attach_switches()?;
        // The kernel can tell only of the current task whether it is in the cgroup.
        let members = match &self.config.scope {
            Scope::Cgroup(path) => preflight::cgroup_members(path),
            _ => Vec::new(),
        };
        members.iter().try_for_each(|&pid| self.add_target(pid))?;
        let (capturers, wakeup) = (self.capturers(), self.wakeup.clone());
        let (blocked, found) = Blocked::start(&self.config, &self.programs, capturers, wakeup)?;
        for pid in members {
            let _ = self.targets.remove(&pid.0);
        }
        self.held_back.extend(found);
        self.blocked = Some(blocked);
        Ok(())
    }

    /// Adds one to [`Scope::Pids`].
    pub(crate) fn add_target(&mut self, pid: Pid) -> Result<(), ProbeError> {
        let added = self.targets.insert(pid.0, abi::role::PROFILED, 0);
        added.to("select the processes")
    }

    fn add_cpu(&mut self, cpu: u32) -> Result<(), ProbeError> {
        let side_band = SideBand::open(cpu, self.side_band_bytes)?;
        let mut waiter = JoinSet::new();
        self.wakeup.connect(&side_band, &mut waiter)?;
        let period = self.config.period();
        let sampler = perf_event::sampler(cpu, period, self.programs().sampler()?, &side_band);
        let sampler = Some(sampler.to("open the cpu-clock sampling event")?);
        self.cpus.insert(
            cpu,
            Cpu {
                side_band,
                sampler,
                _waiter: waiter,
            },
        );
        Ok(())
    }

    /// A time after the watchers were attached, and before the first sample.
    pub(crate) fn started(&self) -> Timestamp {
        self.started
    }

    pub(crate) fn hooks(&self) -> HookSet {
        self.hooks
    }

    /// A function that makes a process's samples carry the words at the given addresses.
    pub(crate) fn pointer_watcher(&self) -> impl Fn(Pid, [u64; 2]) + Send + Sync + use<> {
        let watched = Arc::clone(&self.watched);
        // If the map is full, buffered lines are dated less finely, and no worse happens.
        move |pid, addresses| _ = lock(&watched).insert(pid.0, addresses, 0)
    }

    /// A function that makes each further exec of a program wake the agent at once.
    pub(crate) fn runtime_marker(&self) -> impl Fn(ProgramKey) + Send + Sync + use<> {
        let programs = Arc::clone(&self.known_programs);
        move |ProgramKey(key)| _ = lock(&programs).insert(key, abi::program::RUNTIME, 0)
    }

    /// A function that names one of the kernel's addresses, if this kernel can. The programs stay attached
    /// until it is dropped.
    pub(crate) fn kernel_lookup(
        &self,
    ) -> Option<impl Fn(Address) -> Option<String> + Send + Sync + use<>> {
        kernel_names::lookup(Arc::clone(&self.programs))
    }

    /// While it is set, any sample is [urgent](Self::urgent).
    pub(crate) fn set_dozing(&mut self, is_dozing: bool) {
        let _ = self.is_dozing.set(0, u32::from(is_dozing), 0);
        // One may have come just before.
        is_dozing.then(|| self.wakeup.wake());
    }

    pub(crate) fn capturers(&self) -> Arc<Capturers> {
        Arc::clone(&self.capturers)
    }

    /// Waits for an event that should not wait for the timer, or for a ring to fill.
    pub(crate) async fn urgent(&self) {
        self.wakeup.wait().await;
    }

    pub(crate) fn stop_sampling(&mut self) {
        self.last_housekeeping = Timestamp::NEVER;
        self.count_skipped_runs();
        self.cpus.values_mut().for_each(|cpu| cpu.sampler = None);
        if let Ok(per_cpu) = self.counters.get(&0, 0) {
            let spent = per_cpu.iter().map(|it| it.sampler_nanoseconds).sum();
            let seconds = Duration::from_nanos(spent).as_secs_f64();
            log::debug!("the sampler ran for {seconds:.6} s in the kernel");
        }
    }

    fn count_skipped_runs(&mut self) {
        let runs = self.programs().skipped_runs();
        self.skipped_runs = runs;
    }

    /// Asks for the waits that are still open, and says whether they have all been reported.
    pub(crate) fn finish_waits(&mut self) -> bool {
        self.blocked.as_mut().is_none_or(Blocked::finish)
    }

    pub(crate) fn stop_waits(&mut self) {
        self.programs().detach_waits();
    }

    /// Samples have been dropped, so no blocked thread may be taken for known.
    pub(crate) fn forget_blocked(&self) {
        self.blocked.iter().for_each(Blocked::forget);
    }

    /// Everything that has happened up to now.
    pub(crate) fn drain(&mut self) -> EventBatch {
        let until = clock::now();
        let mut events = std::mem::take(&mut self.held_back);
        for ring in &mut self.rings {
            // A ring may fill as fast as it is read.
            while let Some(event) = ring
                .next()
                .map(|bytes| decode::event(&bytes, &mut self.pieces, self.config.period().into()))
            {
                let is_new = event
                    .as_ref()
                    .is_some_and(|event| event.time > until + Duration::from_millis(5));
                events.extend(event);
                if is_new {
                    break;
                }
            }
        }
        for cpu in self.cpus.values_mut() {
            self.lost.side_band += cpu.side_band.drain(&mut events);
        }
        events.extend(self.blocked.iter().flat_map(|it| it.events.try_iter()));
        self.log.flush();
        events.sort_by_key(|event| event.time);
        self.held_back = events.split_off(events.partition_point(|event| event.time <= until));

        let pause = if events.is_empty() {
            IDLE_HOUSEKEEPING
        } else {
            HOUSEKEEPING
        };
        if until.since(self.last_housekeeping) >= pause {
            self.last_housekeeping = until;
            self.count_skipped_runs();
            self.follow_hotplug();
        }
        let urgent_before = self.urgent_samples;
        if let Ok(per_cpu) = self.counters.get(&0, 0) {
            self.urgent_samples = per_cpu.iter().map(|it| it.urgent_samples).sum();
            self.lost.samples = per_cpu
                .iter()
                .map(|it| it.lost_samples + it.lost_waits)
                .sum();
            self.lost.events =
                per_cpu.iter().map(|it| it.lost_events).sum::<u64>() + self.skipped_runs;
        }
        let may_be_urgent = |event: &Event| {
            self.urgent_samples != urgent_before || !matches!(event.kind, EventKind::Sample(..))
        };
        if self.held_back.iter().any(may_be_urgent) {
            // Its wake-up is spent.
            self.wakeup.wake();
        }
        EventBatch {
            events,
            until,
            lost: self.lost,
        }
    }

    fn follow_hotplug(&mut self) {
        let Ok(online) = online_cpus() else { return };
        self.cpus
            .retain(|number, cpu| online.contains(number) && cpu.side_band.is_alive());
        for cpu in online {
            if !self.cpus.contains_key(&cpu) && self.add_cpu(cpu).is_ok() {
                // What was mapped on that CPU since it came online went unseen.
                self.lost.side_band += 1;
            }
        }
    }
}
