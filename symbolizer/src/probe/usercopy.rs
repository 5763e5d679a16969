//! Refuses the kernels that a sampler can freeze.
//!
//! Since Linux 5.19, hardened usercopy takes a lock to check a copy into vmalloc memory, which is where an eBPF
//! program's buffers lie. If the sampler interrupts the holder of that lock, its CPU spins for ever. Commit
//! d319f344561d mends that. Vendors backport both the fault and the fix, so where the version does not prove
//! the fix, the kernel's own code is read.

use std::fs;

use aya::util::KernelVersion;

use super::error::ProbeError;
use super::preflight;

/// The fault is that the first of these calls the second, perhaps through a part that the compiler has split off.
const CHECKER: &str = "__check_object_size";
const LOCKER: &str = "find_vmap_area";
/// The fix also makes the first of these call the second.
const COPIER: &str = "copy_from_user_nofault";
const SIGN_OF_FIX: &str = "nmi_uaccess_okay";

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// A call may go to a function's padding, or past its first instruction.
const CALL_SLACK: u64 = 15;
const MAX_FUNCTION_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
enum Upstream {
    Before,
    Faulty,
    Mended,
}

/// `version` may be the true one where a vendor's `series` hides the patch level.
fn upstream(series: (u8, u8), version: Option<KernelVersion>) -> Upstream {
    let has_patch = |patch| {
        let [first, next] = [(series.1, patch), (series.1 + 1, 0)]
            .map(|(minor, patch)| KernelVersion::new(series.0, minor, patch));
        version.is_some_and(|it| first <= it && it < next)
    };
    match series {
        _ if series < (5, 19) => Upstream::Before,
        _ if series >= (6, 4) => Upstream::Mended,
        (6, 1) if has_patch(36) => Upstream::Mended,
        (6, 3) if has_patch(10) => Upstream::Mended,
        _ => Upstream::Faulty,
    }
}

/// The kernel's functions, by address.
struct Functions<'a>(Vec<(u64, &'a str)>);

impl<'a> Functions<'a> {
    fn parse(kallsyms: &'a str) -> Self {
        let rows = kallsyms.lines().filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok()?;
            Some((address, words.nth(1)?))
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|&(address, _)| address);
        Self(rows)
    }

    fn address(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    /// The functions that the one at `start` calls, or jumps to.
    fn callees(&self, start: u64, peek: &impl Fn(u64) -> u32) -> Vec<u64> {
        let after = |address| self.0.partition_point(|row| row.0 <= address);
        let end = self.0.get(after(start)).map_or(start, |next| next.0);
        let words = (start..end).take(MAX_FUNCTION_BYTES).step_by(4).map(peek);
        let code: Vec<_> = words.flat_map(u32::to_ne_bytes).collect();
        let instructions = (start..).zip(code.array_windows::<5>());
        let targets = instructions.filter_map(|(address, &[opcode, ref distance @ ..])| {
            let target = (address + 5).wrapping_add_signed(i32::from_le_bytes(*distance).into());
            matches!(opcode, CALL | JUMP).then_some(target)
        });
        let starts = targets.flat_map(|target| {
            let near = after(target.saturating_sub(CALL_SLACK + 1))
                ..after(target.saturating_add(CALL_SLACK));
            self.0[near].iter().map(|row| row.0)
        });
        starts.collect()
    }

    /// `None` if that cannot be seen.
    fn can_freeze(&self, peek: &impl Fn(u64) -> u32) -> Option<bool> {
        let copier = self.address(COPIER)?;
        let Some(checker) = self.address(CHECKER) else {
            return Some(false);
        };
        let locker = self.address(LOCKER).filter(|&it| it != 0)?;
        let calls = |caller, callee| self.callees(caller, peek).contains(&callee);
        let mut parts = self.callees(checker, peek).into_iter().chain([checker]);
        let has_fault = parts.any(|part| calls(part, locker));
        Some(has_fault && !calls(copier, self.address(SIGN_OF_FIX)?))
    }
}

/// `open` gives a function that reads four bytes of the kernel's memory.
pub(super) fn check<F: Fn(u64) -> u32>(
    open: impl FnOnce() -> Result<F, ProbeError>,
) -> Result<(), ProbeError> {
    let upstream = upstream(preflight::kernel_series(), KernelVersion::current().ok());
    let text = |path| fs::read_to_string(path).unwrap_or_default();
    let is_off = |word| word == "hardened_usercopy=off";
    if upstream == Upstream::Mended || text("/proc/cmdline").split_whitespace().any(is_off) {
        return Ok(());
    }
    let release = preflight::kernel_release();
    match Functions::parse(&text("/proc/kallsyms")).can_freeze(&open()?) {
        Some(true) => Err(ProbeError::CanFreeze(release)),
        None if upstream == Upstream::Faulty => Err(ProbeError::MayFreeze(release)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_proves_the_fix_only_from_its_patch_level() {
        let of = |major, minor, patch| {
            upstream(
                (major, minor),
                Some(KernelVersion::new(major, minor, patch)),
            )
        };
        let faulty = [of(5, 19, 17), of(6, 1, 35), of(6, 2, 16), of(6, 3, 9)];
        assert!(faulty.iter().all(|it| *it == Upstream::Faulty));
        let mended = [of(6, 1, 36), of(6, 3, 10), of(6, 4, 0), of(7, 0, 0)];
        assert!(mended.iter().all(|it| *it == Upstream::Mended));
        assert_eq!(of(5, 14, 0), Upstream::Before);
        assert_eq!(upstream((6, 1), None), Upstream::Faulty);
    }

    /// For a kernel with these symbols, in which each of `calls` leads from one address to another.
    fn can_freeze(kallsyms: &str, calls: &[(usize, i32)]) -> Option<bool> {
        let mut code = [0x90; 0x4000];
        for &(from, to) in calls {
            code[from] = CALL;
            code[from + 1..][..4].copy_from_slice(&(to - from as i32 - 5).to_le_bytes());
        }
        let peek = |at: u64| bytemuck::pod_read_unaligned(&code[at as usize..][..4]);
        Functions::parse(kallsyms).can_freeze(&peek)
    }

    #[test]
    fn the_code_shows_the_fault_and_the_fix() {
        let symbols = "100 T __check_object_size\n200 t __check_object_size.part.0\n\
            300 T find_vmap_area\n400 T copy_from_user_nofault\n500 T nmi_uaccess_okay\n";
        let (fault, fix) = ((0x111, 0x300), (0x422, 0x500));
        assert_eq!(can_freeze(symbols, &[(0x211, 0x300)]), Some(false));
        assert_eq!(can_freeze(symbols, &[fault]), Some(true));
        assert_eq!(
            can_freeze(symbols, &[(0x111, 0x200), (0x211, 0x300)]),
            Some(true)
        );
        assert_eq!(can_freeze(symbols, &[fault, (0x333, 0x500)]), Some(true));
        assert_eq!(can_freeze(symbols, &[fault, fix]), Some(false));
    }

    #[test]
    fn hidden_addresses_show_only_a_kernel_that_is_not_hardened() {
        let plain = "0 T find_vmap_area\n0 T copy_from_user_nofault\n";
        assert_eq!(can_freeze(plain, &[]), Some(false));
        let hardened = format!("{plain}0 T __check_object_size\n");
        assert_eq!(can_freeze(&hardened, &[]), None);
        assert_eq!(can_freeze("", &[]), None);
    }
}
