//! What a run asks of the kernel, and how large the kernel's buffers are for that.
//!
//! Those buffers cannot be swapped, and are charged to jitsym's cgroup. So they grow with the machine only
//! up to a point. Beyond it they fill sooner, and wake the agent more often.

use std::path::PathBuf;

use super::btf::KernelLayout;
use super::error::ProbeError;
use super::{abi, preflight};
use crate::profile::HookSet;
use crate::units::Pid;

pub(crate) const MAX_STACK_BYTES: u32 = abi::MAX_STACK_BYTES as u32;
pub(crate) const DEFAULT_STACK_BYTES: u32 = 128 << 10;
/// The timer interrupts every CPU, whoever is profiled, and the kernel never slows it down.
pub(crate) const MAX_FREQUENCY: u32 = 10_000;

/// Short waits are sampled so many times as often as CPU time, since they mostly add up to less.
const WAITS_PER_PERIOD: u32 = 4;
/// The ring of samples holds half a second of them, from up to so many CPUs.
const MAX_BUFFERED_CPUS: usize = 32;
/// All the side bands together, so that a second jitsym still fits in a user's locked memory.
const SIDE_BAND_BYTES: usize = 4 << 20;

/// Which processes the kernel reports on.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    All,
    /// These, and the children that they start.
    Pids(Vec<Pid>),
    Cgroup(PathBuf),
    /// The commands that jitsym starts, from their exec, and their children.
    Launched,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub scope: Scope,
    pub frequency: u32,
    /// `None` picks the best set that works.
    pub hooks: Option<HookSet>,
    /// `None` sizes the rings for the machine and the rate.
    pub ring_bytes: Option<u32>,
    /// The most to copy of each user stack.
    pub stack_bytes: u32,
    /// Whether runtimes' frames may be asked for.
    pub captures: bool,
    pub off_cpu: bool,
}

impl Config {
    /// The usual rate and sizes, for a run that launches nothing.
    pub(crate) const IDLE: Self = Self {
        scope: Scope::Launched,
        frequency: 99,
        hooks: None,
        ring_bytes: None,
        stack_bytes: DEFAULT_STACK_BYTES,
        captures: false,
        off_cpu: false,
    };

    pub(super) fn settings(
        &self,
        scope: u32,
        cpus: usize,
        layout: &KernelLayout,
    ) -> Result<abi::Settings, ProbeError> {
        Ok(abi::Settings {
            scope,
            pid_namespace: preflight::pid_namespace()?,
            sample_ring_bytes: self.sample_ring_bytes(cpus),
            event_ring_bytes: self.event_ring_bytes(cpus),
            stack_bytes: self.stack_bytes.min(MAX_STACK_BYTES),
            wait_period: u32::from(self.off_cpu) * self.period() / WAITS_PER_PERIOD,
            waits_per_window: self.waits_per_second() / 10,
            has_typed_task: preflight::has_typed_task().into(),
            has_switch_state: layout.has_switch_state.into(),
            offsets: layout.offsets,
        })
    }

    pub(super) fn period(&self) -> u32 {
        1_000_000_000 / self.frequency.max(1)
    }

    /// Roughly the most waits that one CPU samples in a second.
    fn waits_per_second(&self) -> u32 {
        u32::from(self.off_cpu) * (5 * self.frequency).clamp(500, 5000)
    }

    /// The largest sample must fit, and the largest write.
    fn ring_bytes_or(&self, automatic: u64) -> u32 {
        let bytes = self.ring_bytes.map_or(automatic, u64::from);
        bytes.clamp(64 << 10, 1 << 30).next_power_of_two() as u32
    }

    fn sample_ring_bytes(&self, cpus: usize) -> u32 {
        let sample_bytes = self.stack_bytes.min(abi::USUAL_STACK_BYTES as u32) + 1024;
        let half_a_second = cpus.min(MAX_BUFFERED_CPUS) as u64
            * u64::from(self.frequency + self.waits_per_second() / 2)
            * u64::from(sample_bytes)
            / 2;
        self.ring_bytes_or(half_a_second.clamp(4 << 20, 128 << 20))
    }

    fn event_ring_bytes(&self, cpus: usize) -> u32 {
        self.ring_bytes_or((cpus as u64).clamp(4, 8) << 20)
    }

    /// For each CPU.
    pub(super) fn side_band_bytes(&self, cpus: usize) -> usize {
        let automatic = (SIDE_BAND_BYTES / cpus.next_power_of_two()).max(64 << 10);
        let bytes = self.ring_bytes.map_or(automatic, |it| it as usize);
        bytes.clamp(8 << 10, 512 << 10).next_power_of_two()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A side band has a page of control data too.
    fn side_bands(cpus: usize) -> usize {
        cpus * (Config::IDLE.side_band_bytes(cpus) + 4096)
    }

    #[test]
    fn all_rings_take_9_mib_on_2_cpus_and_57_on_256() {
        let rings =
            |cpus| Config::IDLE.sample_ring_bytes(cpus) + Config::IDLE.event_ring_bytes(cpus);
        let mib = [2, 256].map(|cpus| (rings(cpus) as usize + side_bands(cpus)) >> 20);
        assert_eq!(mib, [9, 57]);
    }

    #[test]
    fn two_runs_fit_in_what_a_user_may_lock_by_default() {
        // perf_event_mlock_kb for each CPU, and then the second run's RLIMIT_MEMLOCK.
        assert!((1..=1024).all(|cpus| 2 * side_bands(cpus) <= cpus * (516 << 10) + (8 << 20)));
    }
}
