//! Refuses the kernels that a sampler can freeze.
//!
//! Since Linux 5.19, hardened usercopy takes a lock to check a copy into vmalloc memory, which is where an eBPF
//! program's buffers lie. If the sampler interrupts the holder of that lock, its CPU spins for ever. Commit
//! d319f344561d mends that. Vendors backport both the fault and the fix, so where the version does not prove
//! the fix, the kernel's own symbols and code are read.

use std::fs;

use aya::util::KernelVersion;

use super::error::ProbeError;
use super::preflight;

/// A kernel is hardened if it has this function.
const CHECKER: &str = "__check_object_size";
/// The commit that brought the fault made this function global, for the checker to call.
const LOCKER: &str = "find_vmap_area";
/// The fix makes the first of these call the second.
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

struct Function<'a> {
    address: u64,
    is_global: bool,
    name: &'a str,
}

/// The kernel's functions, by address.
struct Functions<'a>(Vec<Function<'a>>);

impl<'a> Functions<'a> {
    fn parse(kallsyms: &'a str) -> Self {
        let rows = kallsyms.lines().filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            Some(Function {
                address: u64::from_str_radix(words.next()?, 16).ok()?,
                is_global: words.next()? == "T",
                name: words.next()?,
            })
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|it| it.address);
        Self(rows)
    }

    fn find(&self, name: &str) -> Option<&Function<'a>> {
        self.0.iter().find(|it| it.name == name)
    }

    /// Whether one function calls another, or jumps to it. `None` if that cannot be seen.
    fn calls(&self, caller: &str, callee: &str, peek: impl Fn(u64) -> u32) -> Option<bool> {
        let (start, callee) = (self.find(caller)?.address, self.find(callee)?.address);
        let end = self.0.iter().find(|it| it.address > start)?.address;
        let words = (start..end).take(MAX_FUNCTION_BYTES).step_by(4).map(peek);
        let code: Vec<_> = words.flat_map(u32::to_ne_bytes).collect();
        let mut instructions = (start..).zip(code.array_windows::<5>());
        Some(instructions.any(|(address, &[opcode, ref distance @ ..])| {
            let target = (address + 5).wrapping_add_signed(i32::from_le_bytes(*distance).into());
            matches!(opcode, CALL | JUMP) && target.abs_diff(callee) <= CALL_SLACK
        }))
    }

    /// `None` if that cannot be seen.
    fn can_freeze(&self, upstream: &Upstream, peek: impl Fn(u64) -> u32) -> Option<bool> {
        let is_backported = self.find(LOCKER).is_some_and(|it| it.is_global);
        let may_be_hardened = self.0.is_empty() || self.find(CHECKER).is_some();
        if !(may_be_hardened && (is_backported || *upstream == Upstream::Faulty)) {
            return Some(false);
        }
        self.calls(COPIER, SIGN_OF_FIX, peek)
            .map(|is_mended| !is_mended)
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
    match Functions::parse(&text("/proc/kallsyms")).can_freeze(&upstream, open()?) {
        Some(true) => Err(ProbeError::CanFreeze(release)),
        None => Err(ProbeError::MayFreeze(release)),
        Some(false) => Ok(()),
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

    const HARDENED: &str = "100 T __check_object_size\n300 T find_vmap_area\n\
        400 T copy_from_user_nofault\n500 T nmi_uaccess_okay\n";

    /// For a kernel with these symbols, whose only call leads from one address to another.
    fn can_freeze(upstream: Upstream, kallsyms: &str, (from, to): (usize, i32)) -> Option<bool> {
        let mut code = [0x90; 0x1000];
        code[from] = CALL;
        code[from + 1..][..4].copy_from_slice(&(to - from as i32 - 5).to_le_bytes());
        let peek = |at: u64| bytemuck::pod_read_unaligned(&code[at as usize..][..4]);
        Functions::parse(kallsyms).can_freeze(&upstream, peek)
    }

    #[test]
    fn only_the_copiers_own_call_shows_the_fix() {
        let of = |call| can_freeze(Upstream::Faulty, HARDENED, call);
        assert_eq!(of((0x422, 0x500)), Some(false));
        assert_eq!(of((0x422, 0x300)), Some(true));
        assert_eq!(of((0x333, 0x500)), Some(true));
    }

    #[test]
    fn an_old_version_has_the_fault_only_if_it_was_backported() {
        let original = HARDENED.replace("T find", "t find");
        assert_eq!(can_freeze(Upstream::Before, &original, (0, 0)), Some(false));
        assert_eq!(can_freeze(Upstream::Before, HARDENED, (0, 0)), Some(true));
        assert_eq!(can_freeze(Upstream::Faulty, &original, (0, 0)), Some(true));
    }

    #[test]
    fn hidden_addresses_hide_the_fix_but_not_the_fault() {
        let plain = "0 T find_vmap_area\n0 T copy_from_user_nofault\n0 T nmi_uaccess_okay\n";
        assert_eq!(can_freeze(Upstream::Faulty, plain, (0, 0)), Some(false));
        let hardened = format!("{plain}0 T __check_object_size\n");
        assert_eq!(can_freeze(Upstream::Before, &hardened, (0, 0)), None);
        assert_eq!(can_freeze(Upstream::Faulty, "", (0, 0)), None);
    }
}
