//! What the kernel's helpers are to the sampler, for its code as the agent runs it.

use std::cell::RefCell;

use foldhash::{HashMap, HashSet};

use super::capturer::Capturer;
use super::verifier::PAGE;
use crate::units::Pid;

/// Frames that lead in a circle must not take all memory.
const MAX_PAGES: usize = 4096;

/// One thread that is being read.
#[derive(Default)]
struct Reading {
    /// `None` if its memory may not be read.
    tid: Option<Pid>,
    stack_bytes: u32,
    pages: HashMap<u64, Option<Box<[u8; PAGE]>>>,
    functions: HashSet<u64>,
    output: Vec<Vec<u8>>,
}

thread_local! {
    static READING: RefCell<Reading> = RefCell::default();
}

/// Runs `sample` on a thread's memory, and returns the pieces that it has sent.
pub(super) fn run(tid: Option<Pid>, stack_bytes: u32, sample: impl FnOnce()) -> Vec<Vec<u8>> {
    READING.set(Reading {
        tid,
        stack_bytes,
        ..Reading::default()
    });
    sample();
    READING.take().output
}

/// Unlike /proc/PID/mem, this call honours the page's protection, and leaves devices alone.
fn read_page(tid: Pid, start: u64) -> Option<Box<[u8; PAGE]>> {
    let mut page = Box::new([0; PAGE]);
    let [local, remote] = [page.as_mut_ptr(), start as *mut u8].map(|base| libc::iovec {
        iov_base: base.cast(),
        iov_len: PAGE,
    });
    // SAFETY: the local buffer has the stated size, and the kernel checks the remote one.
    let read = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    (read == PAGE as isize).then_some(page)
}

impl Reading {
    fn copy(&mut self, mut to: &mut [u8], mut from: u64) -> Option<()> {
        let tid = self.tid.filter(|_| self.pages.len() < MAX_PAGES)?;
        while !to.is_empty() {
            let offset = from as usize % PAGE;
            let page = self.pages.entry(from - offset as u64);
            let page = page
                .or_insert_with_key(|&start| read_page(tid, start))
                .as_ref()?;
            let part = to.split_off_mut(..to.len().min(PAGE - offset))?;
            part.copy_from_slice(&page[offset..][..part.len()]);
            from = from.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}

/// Copies user memory, and says whether all of it was there. If not, it leaves zeros.
///
/// # Safety
/// `to` must have room for `length` bytes.
pub(super) unsafe fn copy_user(to: *mut u8, length: u64, from: u64) -> bool {
    // SAFETY: the caller vouches for `to`.
    let to = unsafe { std::slice::from_raw_parts_mut(to, length as usize) };
    let is_read = READING.with_borrow_mut(|it| it.copy(to, from)).is_some();
    if !is_read {
        to.fill(0);
    }
    is_read
}

pub(super) fn read_user(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    READING.with_borrow_mut(|it| it.copy(&mut bytes, address))?;
    Some(u64::from_ne_bytes(bytes))
}

pub(super) fn send_piece(bytes: &[u8]) -> bool {
    READING.with_borrow_mut(|it| it.output.push(bytes.into()));
    true
}

pub(super) fn is_short_of_room() -> bool {
    false
}

pub(super) fn stack_bytes() -> u32 {
    READING.with_borrow(|it| it.stack_bytes)
}

pub(super) fn is_first_sight(hash: u64) -> bool {
    READING.with_borrow_mut(|it| it.functions.insert(hash))
}

/// The agent searches for a thread's state each time.
pub(super) fn python_thread(_slot: u32) -> Option<&'static mut u64> {
    None
}

pub(super) fn send_v8_string(capturer: &mut Capturer, text: u64) -> u32 {
    super::v8::send_string(capturer, text)
}
