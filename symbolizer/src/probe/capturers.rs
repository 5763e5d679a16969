//! Tells the sampler which processes to capture a runtime's frames in.

use std::sync::{Mutex, PoisonError};

use aya::maps::{HashMap, MapData, ProgramArray};

use super::abi;
use super::error::{ProbeError, root_cause};
use super::programs::Programs;
use crate::event::CaptureRequest;
use crate::units::Pid;

const LOG_LINES: usize = 30;

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl aya::Pod for abi::CaptureRequest {}

pub(crate) struct Capturers {
    /// In the order of `_array`, each with the reason if the kernel has refused it.
    programs: Vec<(String, Result<(), String>)>,
    /// The kernel empties it when its last descriptor is closed.
    _array: ProgramArray<MapData>,
    requests: Mutex<HashMap<MapData, u32, abi::CaptureRequest>>,
}

fn refusal(error: &anyhow::Error) -> String {
    // The verifier says why at the end of its log.
    let log = error.to_string();
    let lines: Vec<_> = log.lines().collect();
    let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
    last.iter().for_each(|line| log::debug!("verifier: {line}"));
    format!("it refused the program for that ({})", root_cause(error))
}

impl Capturers {
    /// A program that the kernel refuses costs only its own runtime's names.
    pub(super) fn load(programs: &mut Programs, is_wanted: bool) -> Result<Self, ProbeError> {
        let mut array: ProgramArray<_> = programs.take_map("CAPTURERS")?;
        let names = programs.capturer_names().into_iter().filter(|_| is_wanted);
        let loaded = (0..).zip(names).map(|(index, name)| {
            let outcome = programs.load_capturer(&name);
            let outcome = outcome.and_then(|program| Ok(array.set(index, program, 0)?));
            (name, outcome.map_err(|error| refusal(&error)))
        });
        Ok(Self {
            programs: loaded.collect(),
            _array: array,
            requests: Mutex::new(programs.take_map("REQUESTS")?),
        })
    }

    /// From now on, the samples of `pid` and of the children that it forks carry what is `wanted`.
    pub(crate) fn request(&self, pid: Pid, wanted: Option<&CaptureRequest>) -> Result<(), String> {
        let mut requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(wanted) = wanted else {
            // The kernel removes it too, at an exec or an exit.
            let _ = requests.remove(&pid.0);
            return Ok(());
        };
        let mut programs = (0..).zip(&self.programs);
        let found = programs.find(|(_, (name, _))| name == wanted.program);
        let (program, (_, outcome)) = found.ok_or("it is not loaded")?;
        outcome.clone()?;
        let request = abi::CaptureRequest {
            program,
            serial: wanted.serial(),
            settings: wanted.settings,
        };
        let outcome = requests.insert(pid.0, request, 0);
        outcome.map_err(|error| root_cause(&error.into()))
    }
}
