//! The records that naming depends on.

use std::ops::Range;

use super::layout::{Fields, MAX_BUILD_ID, misc, record};
use super::records::RawRecord;
use super::sample::Sample;
use crate::event::FileId;
use crate::text::until_nul;
use crate::units::{Address, Pid};

pub(crate) enum Event<'a> {
    Sample(Sample<'a>),
    Mmap(Mmap<'a>),
    Comm {
        pid: Pid,
        tid: Pid,
        name: &'a [u8],
        is_exec: bool,
    },
    Fork {
        pid: Pid,
        tid: Pid,
        parent_pid: Pid,
        parent_tid: Pid,
        /// Not so for the forks that perf makes up for threads that were already running.
        traced: bool,
    },
    Exit {
        pid: Pid,
        tid: Pid,
    },
    /// Records that a buffer had no room for.
    Lost(u64),
    /// Samples that were lost for that reason or another.
    LostSamples(u64),
    /// The user part of the call chains that have this cookie.
    UserChain(u64, &'a [[u8; 8]]),
    /// Code that the kernel has generated, such as an eBPF program.
    KernelCode(Range<Address>, &'a [u8]),
    Tsc(TscScale),
    Other,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Mmap<'a> {
    pub pid: Pid,
    pub range: Range<Address>,
    pub file_offset: u64,
    /// A record has one of these two at most.
    pub file: FileId,
    pub build_id: &'a [u8],
    pub path: &'a [u8],
    pub is_executable: bool,
    pub is_shared: bool,
    pub is_kernel: bool,
}

/// Converts the time stamp counter to perf's own clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TscScale {
    shift: u32,
    multiplier: u64,
    zero: u64,
}

impl TscScale {
    pub(super) fn convert(self, cycles: u64) -> Option<u64> {
        let scaled = (u128::from(cycles) * u128::from(self.multiplier)).checked_shr(self.shift)?;
        Some(self.zero.wrapping_add(scaled as u64))
    }
}

impl RawRecord<'_> {
    /// `None` if the record is too short for what it claims.
    pub(crate) fn parse(&self) -> Option<Event<'_>> {
        let mut body = self.body();
        let is_variant = self.misc & misc::VARIANT != 0;
        let pair = |body: &mut Fields<'_>| Some((Pid(body.u32()?), Pid(body.u32()?)));
        Some(match self.kind {
            record::SAMPLE => Event::Sample(Sample::parse(self)?),
            record::MMAP | record::MMAP2 => Event::Mmap(self.mmap()?),
            record::COMM => {
                let (pid, tid) = pair(&mut body)?;
                let (name, is_exec) = (until_nul(body.0), is_variant);
                Event::Comm {
                    pid,
                    tid,
                    name,
                    is_exec,
                }
            }
            record::FORK | record::EXIT => {
                let ((pid, parent_pid), (tid, parent_tid)) = (pair(&mut body)?, pair(&mut body)?);
                let traced = !is_variant && self.time.0 > 0;
                match self.kind {
                    record::EXIT => Event::Exit { pid, tid },
                    _ => Event::Fork {
                        pid,
                        tid,
                        parent_pid,
                        parent_tid,
                        traced,
                    },
                }
            }
            record::LOST => Event::Lost(body.u64().and(body.u64())?),
            record::LOST_SAMPLES if self.misc & misc::FILTERED == 0 => {
                Event::LostSamples(body.u64()?)
            }
            record::CALLCHAIN_DEFERRED => {
                let (cookie, length) = (body.u64()?, body.u64()?);
                Event::UserChain(cookie, body.words(length)?)
            }
            record::KSYMBOL => {
                let (start, size, _type_and_flags) = (body.u64()?, body.u32()?, body.u32()?);
                Event::KernelCode(Address(start).span(size.into()), until_nul(body.0))
            }
            record::TIME_CONV => Event::Tsc(TscScale {
                shift: body.u64()?.try_into().ok()?,
                multiplier: body.u64()?,
                zero: body.u64()?,
            }),
            _ => Event::Other,
        })
    }

    fn mmap(&self) -> Option<Mmap<'_>> {
        let mut body = self.body();
        let (pid, _tid) = (Pid(body.u32()?), body.u32()?);
        let mut mmap = Mmap {
            pid,
            range: Address(body.u64()?).span(body.u64()?),
            file_offset: body.u64()?,
            is_executable: self.misc & misc::VARIANT == 0,
            is_kernel: self.misc & misc::MODE == misc::KERNEL,
            ..Mmap::default()
        };
        if self.kind == record::MMAP2 {
            let mut identity = Fields(body.bytes(24)?);
            if self.misc & misc::MMAP_BUILD_ID != 0 {
                let length = (identity.u32()? & 0xff).min(MAX_BUILD_ID as u32);
                mmap.build_id = identity.bytes(length.into())?;
            } else {
                mmap.file = FileId {
                    major: identity.u32()?,
                    minor: identity.u32()?,
                    inode: identity.u64()?,
                    volume: 0,
                };
            }
            let (protection, flags) = (body.u32()?, body.u32()?);
            mmap.is_executable &= protection & libc::PROT_EXEC as u32 != 0;
            mmap.is_shared = flags & libc::MAP_SHARED as u32 != 0;
        }
        mmap.path = until_nul(body.0);
        Some(mmap)
    }
}
