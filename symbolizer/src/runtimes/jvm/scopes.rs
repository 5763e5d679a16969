//! Which methods a place in compiled code stands for.
//!
//! A `PcDesc` gives a scope for the instruction that ends at its offset. A scope has a method, an offset
//! in its bytecode, and the scope that it is inlined in. With no flag, only calls and polls have one.

use super::stream::Stream;

const PC_DESC_BYTES: usize = 16;
/// HotSpot inlines 15 calls deep, and further through method handles.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub method: u64,
    pub bytecode_offset: u32,
}

#[derive(Debug, Default)]
pub(super) struct Scopes {
    /// Each is an offset in the code and an offset in `data`, in order.
    sites: Vec<(u32, u32)>,
    data: Vec<u8>,
    /// The methods, which scopes count from 1.
    metadata: Vec<u8>,
    version: u32,
    /// The compiler has described every instruction, as it does under `-XX:+DebugNonSafepoints`.
    pub is_dense: bool,
}

impl Scopes {
    /// Each safepoint has an oop map, so any further `PcDesc` is for another instruction.
    pub(super) fn new(
        [pc_descs, data, metadata]: [Vec<u8>; 3],
        oop_maps: u32,
        version: u32,
    ) -> Self {
        let site = |bytes: &[u8; PC_DESC_BYTES]| {
            let [offset, scope, _, _]: [u32; 4] = bytemuck::pod_read_unaligned(bytes);
            (scope != 0).then_some((offset, scope))
        };
        let sites: Vec<_> = pc_descs.as_chunks().0.iter().filter_map(site).collect();
        Self {
            is_dense: sites.len() > oop_maps as usize,
            sites,
            data,
            metadata,
            version,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.sites) + self.data.len() + self.metadata.len()
    }

    /// Whether an instruction that has a scope ends at `offset`.
    pub(super) fn ends_at(&self, offset: u32) -> bool {
        self.sites
            .binary_search_by_key(&offset, |&(end, _)| end)
            .is_ok()
    }

    /// Where each described stretch of code ends.
    pub(super) fn ends(&self) -> impl Iterator<Item = u32> {
        self.sites.iter().map(|&(end, _)| end)
    }

    /// The scopes of the first described instruction that ends after `offset`, outermost first.
    pub(super) fn at(&self, offset: u32) -> Option<Vec<Scope>> {
        let site = self.sites.partition_point(|&(end, _)| end <= offset);
        let (mut next, mut scopes) = (self.sites.get(site)?.1, Vec::new());
        while next != 0 && scopes.len() < MAX_DEPTH {
            let mut stream = Stream::new(self.data.get(next as usize..)?, self.version);
            next = stream.unsigned()?;
            let index = stream.unsigned()?.checked_sub(1)?;
            scopes.push(Scope {
                method: u64::from_le_bytes(*self.metadata.as_chunks().0.get(index as usize)?),
                // It is stored plus one, since -1 stands for the method's entry.
                bytecode_offset: stream.unsigned()?.saturating_sub(1),
            });
        }
        scopes.reverse();
        (next == 0).then_some(scopes)
    }
}
