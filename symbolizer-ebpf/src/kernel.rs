//! Safe reads of kernel and user memory, and of the load-time settings.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::{self, generated};

use crate::abi::{REGISTERS, Register, Settings};

/// The loader fills this in. Being read-only, its fields are constants to the verifier.
#[unsafe(no_mangle)]
pub(crate) static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// One field of the settings.
macro_rules! setting {
    ($($field:ident).+) => {{
        // SAFETY: the loader initialised it. A volatile read keeps the compiler from assuming zero.
        unsafe { (&raw const (*$crate::kernel::SETTINGS.as_ptr()).$($field).+).read_volatile() }
    }};
}

/// The field of the kernel struct at `$base` that lies at the named offset.
macro_rules! field {
    ($base:expr, $offset:ident) => {{
        let offset = $crate::kernel::setting!(offsets.$offset);
        $crate::kernel::read($base + u64::from(offset))
    }};
}

/// The same for the current task from [`typed_task`], and for what its fields point to.
macro_rules! typed_field {
    ($base:expr, $offset:ident) => {{
        let offset = $crate::kernel::setting!(offsets.$offset);
        $crate::kernel::read_typed($base + u64::from(offset))
    }};
}

pub(crate) use {field, setting, typed_field};

/// `pt_regs` ends with cs, the flags, rsp and ss.
const REGISTERS_BYTES: u64 = 8 * (REGISTERS as u64 + 1);
const SYS_BPF: u64 = 321;

/// Where in a task's kernel stack its registers lie. Only a kernel with no typed tasks needs it.
static mut REGISTERS_OFFSET: u64 = 0;

/// A pointer to a `pt_regs`, typed if the kernel can do that.
#[derive(Clone, Copy)]
pub(crate) struct Registers(u64);

impl Registers {
    /// What the current task's registers were when it last entered the kernel.
    #[inline(always)]
    pub(crate) fn of_user() -> Self {
        Self::of(typed_task())
    }

    /// The same for a task whose type the verifier knows.
    #[inline(always)]
    pub(crate) fn of(task: u64) -> Self {
        if has_typed_task() {
            // SAFETY: the helper wants such a pointer.
            return Self(unsafe { helpers::bpf_task_pt_regs(task as _) } as u64);
        }
        let stack: u64 = field!(task, task_stack);
        // SAFETY: it is written once, before any program that reads it is attached.
        Self(stack + unsafe { (&raw const REGISTERS_OFFSET).read_volatile() })
    }

    /// They lie at the top of the kernel stack, whose size depends on how the kernel was built. This must
    /// run in the `bpf` system call, whose number shows the place. It says whether they can be found.
    #[inline(always)]
    pub(crate) fn locate() -> bool {
        [16 << 10, 32 << 10].into_iter().any(|stack_bytes: u64| {
            // SAFETY: no other program is attached yet.
            unsafe { (&raw mut REGISTERS_OFFSET).write_volatile(stack_bytes - REGISTERS_BYTES) };
            Self::of_user().get(Register::Syscall) == SYS_BPF
        })
    }

    #[inline(always)]
    pub(crate) fn get(self, register: Register) -> u64 {
        read_typed(self.0 + 8 * register as u64)
    }

    #[inline(always)]
    pub(crate) fn copy_to(self, out: &mut [u64; REGISTERS]) {
        let (to, size) = (out.as_mut_ptr().cast(), size_of_val(out) as u32);
        // SAFETY: the helper fills `out`.
        unsafe { generated::bpf_probe_read_kernel(to, size, self.0 as _) };
    }

    #[inline(always)]
    pub(crate) fn code_segment(self) -> u16 {
        read(self.0 + 8 * (Register::Ip as u64 + 1))
    }
}

/// The integer that a typed pointer points to.
#[inline(always)]
pub(crate) fn load<T>(address: u64) -> T {
    // SAFETY: the verifier refuses the program unless there is such a field there.
    unsafe { (address as *const T).read_volatile() }
}

/// The verifier knows this, and never looks at the branch that it rules out.
#[inline(always)]
fn has_typed_task() -> bool {
    setting!(has_typed_task) != 0
}

/// The current task. Where the verifier knows its type, its fields are read with no helper.
#[inline(always)]
pub(crate) fn typed_task() -> u64 {
    match has_typed_task() {
        // SAFETY: the helper has no preconditions.
        true => unsafe { helpers::bpf_get_current_task_btf() as u64 },
        false => current_task(),
    }
}

/// The integer at an address that stems from [`typed_task`].
#[inline(always)]
pub(crate) fn read_typed<T: Default>(address: u64) -> T {
    match has_typed_task() {
        true => load(address),
        false => read(address),
    }
}

/// The integer at a kernel address, or zero if it cannot be read.
#[inline(always)]
pub(crate) fn read<T: Default>(address: u64) -> T {
    let mut value = T::default();
    // SAFETY: the helper fills `value`, with zeros if the address is bad.
    unsafe {
        generated::bpf_probe_read_kernel(
            (&raw mut value).cast(),
            size_of::<T>() as u32,
            address as _,
        )
    };
    value
}

#[inline(always)]
pub(crate) fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper checks the address.
    unsafe { helpers::bpf_probe_read_user(address as *const u64) }.ok()
}

/// Copies user memory, and says whether all of it was there.
///
/// # Safety
/// `to` must have room for `length` bytes.
#[inline(always)]
pub(crate) unsafe fn copy_user(to: *mut u8, length: u64, from: u64) -> bool {
    // SAFETY: the caller vouches for `to`, and the helper checks `from`.
    unsafe { generated::bpf_probe_read_user(to.cast(), length as u32, from as _) == 0 }
}

#[inline(always)]
pub(crate) fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_get_current_task() }
}

#[inline(always)]
pub(crate) fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}
