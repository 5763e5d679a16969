//! Where a reader gets a process's bytes from.

use std::sync::mpsc;

use crate::event::Excerpt;
use crate::host::ProcessHandle;
use crate::stamp::Peek;

pub(crate) type Visit = Box<dyn FnOnce(&mut dyn Memory) + Send>;

pub(crate) trait Memory {
    /// The bytes from `address` on. They are fewer than `length` if the rest cannot be had.
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8>;

    fn read_all(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.read_some(address, length)).filter(|bytes| bytes.len() == length)
    }

    /// The eight bytes at `address`.
    fn word(&mut self, address: u64) -> Option<u64> {
        let bytes = self.read_some(address, 8);
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    /// Memory that is read on another thread runs `visit` there, or drops it. Any other gives it back.
    fn delegate(&mut self, visit: Visit) -> Option<Visit> {
        Some(visit)
    }
}

impl dyn Memory + '_ {
    /// Makes many reads for the cost of one. `None` if the process is gone, or does not answer.
    pub(crate) fn visit<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut dyn Memory) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        if let Some(visit) = self.delegate(Box::new(move |memory| drop(reply.send(work(memory))))) {
            visit(self);
        }
        answer.try_recv().ok()
    }
}

impl Peek for &mut dyn Memory {
    fn peek<const N: usize>(&mut self, to: &mut [u64; N], length: u64, from: u64) -> bool {
        let bytes = self.read_all(from, length as usize);
        let to: &mut [u8] = bytemuck::cast_slice_mut(to);
        bytes.is_some_and(|bytes| {
            to[..bytes.len()].copy_from_slice(&bytes);
            true
        })
    }
}

/// A read may block for as long as the process likes.
impl Memory for &ProcessHandle {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.read_memory(address, &mut bytes).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }
}

/// The memory that the sampler has copied, as it was at the sample.
pub(crate) struct Excerpts<'a>(pub &'a [Excerpt]);

impl Excerpts<'_> {
    /// As many bytes from `address` on as any one excerpt has.
    fn rest(&self, address: u64) -> &[u8] {
        let rests = self.0.iter().filter_map(|excerpt| {
            let offset = address.checked_sub(excerpt.start)?;
            excerpt.bytes.get(usize::try_from(offset).ok()?..)
        });
        rests.max_by_key(|rest| rest.len()).unwrap_or_default()
    }
}

impl Memory for Excerpts<'_> {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        let rest = self.rest(address);
        rest[..length.min(rest.len())].to_vec()
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.rest(address).first_chunk()?))
    }
}
