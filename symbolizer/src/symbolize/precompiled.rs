//! Makes a precompiled .NET method, which lies in a binary, a frame of its runtime like any other tier.

use std::sync::Arc;

use crate::binary::{Lookup, Miss, NativeFrame, span};
use crate::profile::{CodeKind, CodeOrigin, Frame, JitDetail, Symbol, SymbolId};
use crate::recent::Recent;
use crate::units::{Address, Pid, Timestamp};

const MAX_BYTES: usize = 32 << 20;

/// One process's methods, by their symbols in their binaries and their addresses.
pub(super) struct Precompiled {
    pid: Pid,
    count: u64,
    methods: Recent<(SymbolId, u64), Arc<Symbol>>,
}

impl Precompiled {
    pub(super) fn new(pid: Pid) -> Self {
        let methods = Recent::new(MAX_BYTES);
        Self {
            pid,
            count: 0,
            methods,
        }
    }

    /// `native` is what the ReadyToRun image in `binary` says of a place.
    pub(super) fn frame(&mut self, native: NativeFrame, binary: Lookup<'_>) -> NativeFrame {
        let (Ok(in_file), Some(placement)) = (&native.frame.symbol, &native.frame.placement) else {
            return native;
        };
        let address = native.frame.address;
        let start = address
            .0
            .wrapping_sub(placement.file_offset - in_file.start);
        let (key, mut pending) = ((in_file.id, start), None);
        let symbol = self.methods.get(key).unwrap_or_else(|| {
            let symbol = Arc::new(self.symbol(in_file, Address(start)));
            match binary.code(span(in_file.start, in_file.size)) {
                Err(Miss::Pending(job)) => {
                    pending = Some(job);
                    return symbol;
                }
                Ok(code) if !code.is_empty() => _ = symbol.code.set(code.into()),
                _ => {}
            }
            let bytes = size_of::<Symbol>()
                + symbol.name.len()
                + symbol.code.get().map_or(0, |it| it.len());
            self.methods.insert_weighing(key, symbol, bytes)
        });
        let frame = Frame::new(address, Ok(symbol));
        NativeFrame { frame, pending }
    }

    fn symbol(&mut self, in_file: &Symbol, start: Address) -> Symbol {
        self.count += 1;
        let detail = JitDetail {
            origin: CodeOrigin::Memory { tier: 0 },
            writer_pid: self.pid,
            index: self.count,
            loaded: Timestamp::ORIGIN,
            lines: Vec::new(),
            unwind: None,
        };
        Symbol {
            jit: Some(detail),
            ..Symbol::new(CodeKind::Jit, in_file.name.clone(), start.0, in_file.size)
        }
    }
}
