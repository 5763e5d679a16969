//! Gives a sample the frames of an earlier one, if nothing that those depended on differs.
//!
//! Frames depend on the sample's key, on the words of its stack that were read, and on the index. Most stacks of a
//! large program never come again, so one is kept only when its key comes for the second time.

use std::hash::{BuildHasher as _, Hash as _, Hasher as _};
use std::sync::Arc;

use foldhash::HashMap;

use crate::event::{RawSample, Register, Registers, StackWord, UserState};
use crate::index::{Edition, REUSE_SPAN};
use crate::profile::Frame;
use crate::units::Timestamp;
use crate::unwind::Stack;

const MAX_KEYS: usize = 512;
const MAX_STACKS: usize = 64;

/// A stack that is whole.
pub(super) struct Known {
    pub frames: Arc<[Arc<Frame>]>,
    /// Those that the frame cache has given, and may yet correct.
    pub bound: Vec<Arc<Frame>>,
    pub words: Vec<StackWord>,
}

pub(super) enum Recall<'a> {
    Known(&'a Known),
    /// It is worth keeping, under this key.
    Again(u64),
    New,
}

#[derive(Default)]
pub(super) struct StackCache {
    stacks: HashMap<u64, Option<Known>>,
    kept: usize,
    /// That of the index, and the time of the first sample, since it was last emptied.
    basis: (Edition, Timestamp),
    hasher: foldhash::quality::RandomState,
}

impl StackCache {
    pub(super) fn clear(&mut self) {
        (self.stacks, self.kept) = Default::default();
    }

    pub(super) fn drop_old(&mut self, now: Timestamp) {
        if now >= self.basis.1 + REUSE_SPAN {
            self.clear();
        }
    }

    /// `None` for a sample that brings more than a stack.
    fn key(&self, raw: &RawSample, user: &UserState, has_files: bool) -> Option<u64> {
        let pointers = |of: &Registers| [Register::RSP, Register::RBP].map(|it| of.get(it));
        let goroutine = user.goroutine.as_ref().map(|(ip, it)| (ip, pointers(it)));
        let mut hasher = self.hasher.build_hasher();
        (raw.tid, user.ip, pointers(&user.registers), &user.code).hash(&mut hasher);
        (user.stack_top, user.copy_end, goroutine, has_files).hash(&mut hasher);
        let capture = raw.capture.as_ref();
        capture
            .map(|it| (it.request, it.end, &it.frames))
            .hash(&mut hasher);
        let is_plain = user.walked.is_none() && capture.is_none_or(|it| it.excerpts.is_empty());
        is_plain.then(|| hasher.finish())
    }

    /// The process's files must have been read up to `time`.
    pub(super) fn recall(
        &mut self,
        raw: &RawSample,
        time: Timestamp,
        edition: Edition,
        has_files: bool,
    ) -> Recall<'_> {
        let Some(user) = raw.user.as_ref().filter(|_| edition.changed_at <= time) else {
            return Recall::New;
        };
        let Some(key) = self.key(raw, user, has_files) else {
            return Recall::New;
        };
        self.drop_old(time);
        if self.stacks.is_empty() || edition != self.basis.0 || time < self.basis.1 {
            self.clear();
            self.basis = (edition, time);
        }
        if !self.stacks.contains_key(&key) {
            if self.stacks.len() < MAX_KEYS {
                self.stacks.insert(key, None);
            }
            return Recall::New;
        }
        let stack = Stack::new(user);
        let is_there = |&(address, value): &StackWord| stack.word(address) == value;
        match &self.stacks[&key] {
            Some(known) if known.words.iter().all(is_there) => Recall::Known(known),
            None if self.kept < MAX_STACKS => Recall::Again(key),
            _ => Recall::New,
        }
    }

    pub(super) fn keep(&mut self, key: u64, known: Known) {
        self.kept += 1;
        self.stacks.insert(key, Some(known));
    }
}
