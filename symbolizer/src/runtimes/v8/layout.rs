//! Where each version of V8 keeps things.
//!
//! V8 exports `v8dbg_` constants for debuggers, but they leave out much of what is needed, and no symbol
//! says how a table is encoded. So only the versions that the tests cover are read.

use super::abi::Layout;
use super::bytecodes::{self, Sizes};
use crate::runtimes::reader::Image;

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl bytemuck::NoUninit for Layout {}

/// The numbers of the types of objects. They depend on how V8 was configured.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Types {
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    pub bytes: u16,
    pub trusted_bytes: u16,
}

/// The sampler's layout, and what only the agent needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Engine {
    pub layout: Layout,
    pub types: Types,
    pub sizes: Sizes,
    /// Where a scope has its function's start. Zero if that follows the names.
    pub scope_start: u64,
    pub bytecode_positions: u64,
    pub bytecode_header: u64,
    pub stream_header: u64,
    /// Optimized code has its deoptimization data here, and baseline code its bytecode.
    pub code_data: u64,
    pub code_positions: u64,
    pub code_flags: u64,
    pub code_size: u64,
    pub regexp_kind: u64,
    /// Maglev's and TurboFan's follow it.
    pub baseline_kind: u64,
    /// Positions in the deoptimization data. The inlining positions follow the function.
    pub data_literals: usize,
    pub data_shared: usize,
    /// The steps in a table of positions are unsigned, and have two flags.
    pub has_unsigned_steps: bool,
    /// The opcode that ends a loop. Maglev gives that one's position to all of the loop after its first turn.
    pub loop_end: u8,
}

const NODE_20: Engine = Engine {
    layout: Layout {
        function_shared: 24,
        shared_scope: 16,
        shared_script: 32,
        shared_literal_id: 52,
        scope_flags_shift: 32,
        scope_first_local: 32,
    },
    types: Types {
        shared: 0,
        scope: 0,
        script: 0,
        bytecode: 0,
        interpreter_data: 0,
        code: 0,
        bytes: 0,
        trusted_bytes: 0,
    },
    sizes: bytecodes::NODE_20,
    scope_start: 0,
    bytecode_positions: 32,
    bytecode_header: 54,
    stream_header: 16,
    code_data: 16,
    code_positions: 24,
    code_flags: 48,
    code_size: 56,
    regexp_kind: 3,
    baseline_kind: 11,
    data_literals: 2,
    data_shared: 6,
    has_unsigned_steps: false,
    loop_end: 0x89,
};

const NODE_22: Engine = Engine {
    layout: Layout {
        function_shared: 32,
        ..NODE_20.layout
    },
    sizes: bytecodes::NODE_22,
    bytecode_positions: 24,
    bytecode_header: 64,
    stream_header: 32,
    code_data: 8,
    code_positions: 16,
    code_size: 52,
    baseline_kind: 10,
    loop_end: 0x8e,
    ..NODE_20
};

const NODE_24: Engine = Engine {
    layout: Layout {
        shared_scope: 24,
        shared_script: 40,
        shared_literal_id: 60,
        scope_flags_shift: 0,
        scope_first_local: 48,
        ..NODE_22.layout
    },
    sizes: bytecodes::NODE_24,
    scope_start: 32,
    code_flags: 52,
    code_size: 56,
    data_literals: 3,
    data_shared: 7,
    loop_end: 0x92,
    ..NODE_22
};

const NODE_26: Engine = Engine {
    sizes: bytecodes::NODE_26,
    regexp_kind: 4,
    baseline_kind: 11,
    has_unsigned_steps: true,
    loop_end: 0x95,
    ..NODE_24
};

fn constant(image: Image<'_>, name: &str) -> Option<u32> {
    Some(u32::from_le_bytes(
        *image.initial_value(name, 4)?.first_chunk()?,
    ))
}

/// The major and the minor version. `None` if the image is not V8.
pub(super) fn version(image: Image<'_>) -> Option<[u32; 2]> {
    let part = |name| constant(image, &format!("_ZN2v88internal7Version6{name}_E"));
    Some([part("major")?, part("minor")?])
}

impl Engine {
    /// With no types.
    pub(super) fn of_version(version: [u32; 2]) -> Option<Self> {
        match version {
            [11, 3] => Some(NODE_20),
            [12, 4] => Some(NODE_22),
            [13, 6] => Some(NODE_24),
            [14, 6] => Some(NODE_26),
            _ => None,
        }
    }

    /// `None` for another version, and for a build that compresses its pointers.
    pub(super) fn of(image: Image<'_>, version: [u32; 2]) -> Option<Self> {
        let is_plain = image.is_x86_64() && constant(image, "v8dbg_TaggedSize") == Some(8);
        let engine = Self::of_version(version).filter(|_| is_plain)?;
        let number = |name| Some(constant(image, &format!("v8dbg_type_{name}_TYPE"))? as u16);
        let bytes = number("ByteArray__BYTE_ARRAY")?;
        let types = Types {
            shared: number("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
            scope: number("ScopeInfo__SCOPE_INFO")?,
            script: number("Script__SCRIPT")?,
            bytecode: number("BytecodeArray__BYTECODE_ARRAY")?,
            interpreter_data: number("InterpreterData__INTERPRETER_DATA")?,
            code: number("Code__CODE")?,
            bytes,
            trusted_bytes: number("TrustedByteArray__TRUSTED_BYTE_ARRAY").unwrap_or(bytes),
        };
        Some(Self { types, ..engine })
    }
}
