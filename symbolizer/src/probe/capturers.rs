//! Tells the sampler which processes to capture a runtime's frames in.

use std::collections::BTreeMap;
use std::sync::Mutex;

use aya::maps::{HashMap, MapData, ProgramArray};

use super::abi;
use super::error::{ProbeError, root_cause};
use super::programs::{CAPTURER, Hook, Programs};
use crate::event::CaptureRequest;
use crate::mutex::lock;
use crate::units::Pid;

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl aya::Pod for abi::CaptureRequest {}

pub(crate) struct Capturers {
    /// In the order of `_arrays`, each with the reason if the kernel has refused it.
    programs: Vec<(String, Result<(), String>)>,
    /// The kernel empties one when its last descriptor is closed.
    _arrays: Vec<ProgramArray<MapData>>,
    requests: Mutex<HashMap<MapData, u32, abi::CaptureRequest>>,
}

impl Capturers {
    /// A program that the kernel refuses costs only its own runtime's names.
    pub(super) fn load(
        programs: &mut Programs,
        is_wanted: bool,
        waits: Option<Hook>,
    ) -> Result<Self, ProbeError> {
        let (mut outcomes, mut arrays) = (BTreeMap::new(), Vec::new());
        let hooks = waits.map(|hook| ("WAIT_CAPTURERS", hook));
        let hooks = [("CAPTURERS", Hook::Timer)].into_iter().chain(hooks);
        for (map, hook) in hooks.filter(|_| is_wanted) {
            let mut array: ProgramArray<_> = programs.take_map(map)?;
            for (index, (name, loaded)) in (0..).zip(programs.load_capturers(hook)) {
                let outcome = outcomes.entry(name).or_insert(Ok(()));
                if let Err(error) = loaded.and_then(|program| Ok(array.set(index, program, 0)?)) {
                    *outcome = Err(root_cause(&error));
                }
            }
            arrays.push(array);
        }
        Ok(Self {
            programs: Vec::from_iter(outcomes),
            _arrays: arrays,
            requests: Mutex::new(programs.take_map("REQUESTS")?),
        })
    }

    /// Each runtime whose program the kernel has refused, with the cause.
    pub(crate) fn refusals(&self) -> Vec<String> {
        let refusals = self.programs.iter().filter_map(|(name, outcome)| {
            let runtime = name.strip_prefix(CAPTURER)?;
            Some(format!("{runtime} ({})", outcome.as_ref().err()?))
        });
        refusals.collect()
    }

    /// What the samples of `pid` carry now, with the name of the program for that.
    pub(super) fn request_of(&self, pid: Pid) -> Option<(String, abi::CaptureRequest)> {
        let requests = lock(&self.requests);
        let request = requests.get(&pid.0, 0).ok()?;
        Some((
            self.programs.get(request.program as usize)?.0.clone(),
            request,
        ))
    }

    /// From now on, the samples of `pid` and of the children that it forks carry what is `wanted`.
    pub(crate) fn request(&self, pid: Pid, wanted: Option<&CaptureRequest>) -> Result<(), String> {
        let mut requests = lock(&self.requests);
        let Some(wanted) = wanted else {
            // The kernel removes it too, at an exec or an exit.
            let _ = requests.remove(&pid.0);
            return Ok(());
        };
        let mut programs = (0..).zip(&self.programs);
        let found = programs.find(|(_, (name, _))| name == wanted.program);
        let (program, (_, outcome)) = found.ok_or("it is not loaded")?;
        let explain = |cause| format!("it refused the program for that ({cause})");
        outcome.as_ref().map_err(explain)?;
        let request = abi::CaptureRequest {
            program,
            serial: wanted.serial(),
            settings: wanted.settings,
        };
        let outcome = requests.insert(pid.0, request, 0);
        outcome.map_err(|error| root_cause(&error.into()))
    }
}
