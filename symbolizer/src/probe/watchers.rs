//! Attaches the programs that watch processes, mmaps and writes, with one of the hook sets.

use std::fs::File;
use std::io::{IoSlice, Write as _};
use std::os::unix::fs::FileExt as _;

use anyhow::ensure;
use aya::Btf;
use aya::maps::{Array, MapData};
use aya::programs::{FEntry, FExit};
use aya_obj::btf::BtfKind;
use rustix::fs::MemfdFlags;

use super::abi::CANARY_NAME;
use super::error::{Attempt as _, ProbeError, root_cause};
use super::programs::{Programs, parsed};
use crate::profile::HookSet;

const LIFETIME_PROGRAMS: [(&str, &str); 3] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
];
const MMAP_PROGRAM: (&str, &str) = ("on_mmap_file", "security_mmap_file");
const WRITE_PROGRAMS: [(&str, &str); 2] = [("on_write", "vfs_write"), ("on_writev", "vfs_writev")];

/// A kernel may keep a function's symbol and yet inline it where it matters, so each call is tried.
fn check_heard(canary: &Array<&MapData, u32>) -> anyhow::Result<()> {
    // The kernel puts `memfd:` before it, and the hooks pass over a short name.
    let name = [&CANARY_NAME["memfd:".len()..], b"canary"].concat();
    let file = &File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    let piece = [IoSlice::new(b"?")];
    let calls: [(_, &dyn Fn()); 5] = [
        ("write", &|| _ = { file }.write(b"?")),
        ("pwrite", &|| _ = file.write_at(b"?", 0)),
        ("writev", &|| _ = { file }.write_vectored(&piece)),
        ("pwritev", &|| _ = rustix::io::pwritev(file, &piece, 0)),
        ("mmap", &|| {
            // SAFETY: the mapping is never read.
            _ = unsafe { memmap2::MmapOptions::new().map_exec(file) }
        }),
    ];
    for (name, call) in calls {
        let before = canary.get(&0, 0)?;
        call();
        ensure!(canary.get(&0, 0)? != before, "they do not hear of {name}");
    }
    Ok(())
}

/// The fix, "bpf: Fix fexit trampoline" of 5.12, brought the type that is looked for.
fn check_trampolines(btf: &Btf) -> anyhow::Result<()> {
    let image = btf.id_by_type_name_kind("bpf_tramp_image", BtfKind::Struct);
    ensure!(
        image.is_ok(),
        "it may crash if fexit is detached during a write"
    );
    Ok(())
}

impl Programs {
    /// Uses the wanted hook set, or else the cheapest that misses nothing.
    pub(super) fn attach_watchers(
        &mut self,
        wanted: Option<HookSet>,
        btf: &anyhow::Result<Btf>,
    ) -> Result<HookSet, ProbeError> {
        for program in LIFETIME_PROGRAMS {
            self.attach_tracepoint(program)
                .to("attach to the process tracepoints")?;
        }
        if wanted == Some(HookSet::Fsnotify) {
            let attached = self.attach_tracepoint(("on_fsnotify", "fsnotify"));
            attached.map_err(|error| ProbeError::FsnotifyRefused(root_cause(&error)))?;
            return Ok(HookSet::Fsnotify);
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

    fn attach_fentry(&mut self, btf: &anyhow::Result<Btf>) -> anyhow::Result<()> {
        let btf = parsed(btf)?;
        check_trampolines(btf)?;
        let program = self.program::<FEntry>(MMAP_PROGRAM.0)?;
        program.load(MMAP_PROGRAM.1, btf)?;
        program.attach()?;
        for (name, function) in WRITE_PROGRAMS {
            let program = self.program::<FExit>(name)?;
            program.load(function, btf)?;
            program.attach()?;
        }
        check_heard(&self.map("CANARY")?.try_into()?)
    }

    /// Takes away a partly attached fentry set, or its events would come twice.
    fn unload_fentry(&mut self) {
        let _ = self.program::<FEntry>(MMAP_PROGRAM.0).map(FEntry::unload);
        for (name, _) in WRITE_PROGRAMS {
            let _ = self.program::<FExit>(name).map(FExit::unload);
        }
    }
}

#[test]
fn fexit_is_refused_on_a_kernel_that_frees_a_trampoline_in_use() {
    let refusal = check_trampolines(&Btf::new()).unwrap_err();
    assert!(refusal.to_string().contains("may crash"));
    check_trampolines(&Btf::from_sys_fs().unwrap()).unwrap();
}
