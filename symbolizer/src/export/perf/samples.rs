//! The records of a perf.data, made from a recording's samples.

use std::io;

use foldhash::HashMap;
use indicatif::ProgressBar;

use super::interrupt;
use super::mappings::{Mappings, Places};
use super::sampled::Sampled;
use crate::perf_data::layout::KERNEL_NAME;
use crate::perf_data::{Attr, Mmap, Stamp, Writer};
use crate::profile::CodeKind;
use crate::text::printable;
use crate::units::{Address, Pid, ProcessId};

/// The pid of the kernel's mappings.
const HOST: Pid = Pid(u32::MAX);
/// No code is here.
const KERNEL_START: Address = Address(0xffff_8000_0000_0000);
/// More than the kernel keeps of a thread's name.
const MAX_COMM: usize = 64;

pub(super) fn write(
    out: &mut Writer,
    attr: &Attr,
    sampled: &Sampled<'_>,
    places: &Places,
    progress: &ProgressBar,
) -> io::Result<()> {
    let (profile, stacks) = (sampled.selection.profile, sampled.stacks);
    write_kernel(out, attr, places)?;
    let (mut mappings, mut threads) = (Mappings::new(places), Threads::default());
    let (mut kernel, mut user) = (Vec::new(), Vec::new());
    progress.inc_length(sampled.samples.len() as u64);
    for stored in progress.wrap_iter(sampled.samples.iter()) {
        interrupt::check()?;
        let thread = profile.thread(stored.thread);
        let process = profile.process(thread.process);
        let stamp = Stamp {
            pid: process.pid,
            tid: thread.tid,
            time: stored.time,
            ..Stamp::default()
        };
        let main = Stamp {
            tid: stamp.pid,
            ..stamp
        };
        if threads.introduce(out, attr, &main, process.id, &process.comm)? {
            mappings.forget_process(process.pid);
        }
        threads.introduce(out, attr, &stamp, process.id, &thread.name)?;
        threads.rename(out, attr, &stamp, &thread.name)?;
        kernel.clear();
        user.clear();
        // A caller's address stays inside its call, as perf looks it up without stepping back.
        for id in stacks
            .ancestry(stored.stack)
            .map(|stack| stacks.leaf(stack))
        {
            let frame = stacks.frame(id);
            mappings.want(id, frame.address, frame.address);
            match frame.kind() {
                CodeKind::Kernel => kernel.push(frame.address),
                CodeKind::Jit | CodeKind::Native => user.push(frame.address),
            }
        }
        mappings.write(out, attr, &stamp)?;
        out.sample(&stamp, stored.weight, &kernel, &user)?;
    }
    Ok(())
}

/// perf wants a mapping for the kernel proper, which is left empty, before that of a module.
fn write_kernel(out: &mut Writer, attr: &Attr, places: &Places) -> io::Result<()> {
    let path = format!("{KERNEL_NAME}_text");
    let proper = Mmap {
        pid: HOST,
        range: KERNEL_START.span(1),
        file_offset: KERNEL_START.0,
        path: path.as_bytes(),
        is_executable: true,
        ..Mmap::default()
    };
    let module = places.kernel.iter().map(|target| places.mmap(HOST, target));
    std::iter::once(proper).chain(module).try_for_each(|mmap| {
        out.mmap(
            &Mmap {
                is_kernel: true,
                ..mmap
            },
            attr,
            &Stamp::default(),
        )
    })
}

/// What perf knows of each thread id.
#[derive(Default)]
struct Threads<'a>(HashMap<Pid, (ProcessId, &'a str)>);

impl<'a> Threads<'a> {
    /// Starts a thread afresh if perf knows its id from another process, and tells whether it did.
    fn introduce(
        &mut self,
        out: &mut Writer,
        attr: &Attr,
        stamp: &Stamp,
        process: ProcessId,
        name: &'a str,
    ) -> io::Result<bool> {
        if self
            .0
            .get(&stamp.tid)
            .is_some_and(|known| known.0 == process)
        {
            return Ok(false);
        }
        self.0.insert(stamp.tid, (process, name));
        // A process that comes from the idle task inherits no mappings.
        let parent = if stamp.tid == stamp.pid {
            Pid(0)
        } else {
            stamp.pid
        };
        out.fork(parent, attr, stamp)?;
        write_name(out, attr, stamp, name).map(|()| true)
    }

    fn rename(
        &mut self,
        out: &mut Writer,
        attr: &Attr,
        stamp: &Stamp,
        name: &'a str,
    ) -> io::Result<()> {
        match self.0.get_mut(&stamp.tid).filter(|known| known.1 != name) {
            Some(known) => known.1 = name,
            None => return Ok(()),
        }
        write_name(out, attr, stamp, name)
    }
}

fn write_name(out: &mut Writer, attr: &Attr, stamp: &Stamp, name: &str) -> io::Result<()> {
    out.comm(
        &printable(&name[..name.floor_char_boundary(MAX_COMM)]),
        attr,
        stamp,
    )
}
