//! Asks the kernel for the name of one of its addresses.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use aya::maps::Array;
use aya::programs::RawTracePoint;

use super::programs::{self, Programs};
use super::{abi, preflight};
use crate::mutex::lock;
use crate::units::Address;

const PROGRAM: &str = "name_address";

/// `None` before Linux 5.13, which lacks the helper, and where /proc/kallsyms hides its addresses.
pub(super) fn lookup(
    programs: Arc<Mutex<Programs>>,
) -> Option<impl Fn(Address) -> Option<String> + Send + Sync> {
    preflight::shows_kernel_addresses().ok().filter(|&it| it)?;
    let mut locked = lock(&programs);
    locked.program::<RawTracePoint>(PROGRAM).ok()?.load().ok()?;
    let answer: Array<_, abi::KernelName> = locked.take_map("KERNEL_NAME").ok()?;
    drop(locked);
    Some(move |address: Address| {
        // The lock also keeps the answer for its asker.
        let mut locked = lock(&programs);
        let length = programs::run(locked.program(PROGRAM).ok()?, address.0);
        let bytes = answer.get(&0, 0).ok().filter(|_| length > 0)?;
        let text = CStr::from_bytes_until_nul(&bytes).ok()?;
        Some(text.to_string_lossy().into_owned())
    })
}
