//! Recognises records that were written twice. A forked child inherits the bytes in its parent's
//! stdio buffer, and both write them.

use std::hash::BuildHasher as _;

use foldhash::fast::FixedState;

use super::layout::Prefix;
use super::record::Body;

/// More records than a 4 KiB buffer holds.
const REMEMBERED: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct Repeats {
    fingerprints: [u64; REMEMBERED],
    next: usize,
    latest: u64,
}

impl Default for Repeats {
    fn default() -> Self {
        Self {
            fingerprints: [0; REMEMBERED],
            next: 0,
            latest: 0,
        }
    }
}

impl Repeats {
    /// Whether this record was seen lately. If not, it is remembered.
    #[inline]
    pub(super) fn check(&mut self, prefix: Prefix, body: &Body<'_>, after_damage: bool) -> bool {
        let (address, identity) = match body {
            Body::Load(load) => {
                let name = FixedState::default().hash_one(load.name);
                (load.code_address, load.code_index ^ name)
            }
            Body::Move(moved) => (moved.new_address, moved.code_index),
            Body::DebugInfo(debug) => (debug.code_address, 0),
            Body::UnwindInfo(_) => (0, 0),
            // These have too few fields to prove anything by themselves.
            _ if !after_damage && prefix.timestamp < self.latest => return false,
            _ => (0, 0),
        };
        let fields = [prefix.timestamp, prefix.size as u64, address, identity];
        let fingerprint = fields.into_iter().fold(u64::from(prefix.id) + 1, mix);
        // Under a coarse clock, different records can be alike and have one time.
        let previous = self.fingerprints[(self.next + REMEMBERED - 1) % REMEMBERED];
        let is_suspect = after_damage || (matches!(body, Body::Load(_)) && fingerprint == previous);
        let is_old = prefix.timestamp < self.latest
            || (is_suspect && prefix.timestamp == self.latest && self.latest != 0);
        if is_old && self.fingerprints.contains(&fingerprint) {
            return true;
        }
        self.fingerprints[self.next] = fingerprint;
        self.next = (self.next + 1) % REMEMBERED;
        if !matches!(body, Body::Unknown(_)) {
            self.latest = self.latest.max(prefix.timestamp);
        }
        false
    }
}

fn mix(hash: u64, field: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (hash.wrapping_mul(ODD).rotate_left(29) ^ field).wrapping_mul(ODD)
}
