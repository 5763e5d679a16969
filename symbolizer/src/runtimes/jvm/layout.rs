//! Works out where one JVM keeps things, from its tables.

use super::abi::{HEAPS, Heap, Layout};
use super::tables::Tables;
use crate::runtimes::reader::Memory;

/// The versions that the tests cover.
const VERSIONS: [u32; 5] = [8, 11, 17, 21, 25];
const MAX_INTERPRETER_BYTES: u32 = 4 << 20;

// SAFETY: it is `repr(C)`, and holds only integers with no padding.
unsafe impl bytemuck::NoUninit for Layout {}

/// How a blob's header leads to a part of it: by a pointer, by an offset from the blob, or by both.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub pointer: Option<u16>,
    pub offset: Option<u16>,
}

/// The sampler's layout, and what only the agent needs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Vm {
    pub version: u32,
    pub layout: Layout,
    pub code: [Link; 2],
    pub frame_words: u16,
    pub frame_complete: u16,
    pub oop_maps: u16,
    pub tier: u16,
    /// Where a deoptimized frame keeps the return address that one of the handlers has replaced.
    pub original_pc: u16,
    pub deopt_handlers: [Link; 2],
    pub pc_descs: [Link; 2],
    pub scopes: [Link; 2],
    pub metadata: [Link; 2],
    pub const_flags: u16,
}

/// Java's feature version, once the JVM has generated its interpreter.
pub(super) fn version(tables: &Tables, memory: &mut dyn Memory) -> Option<u32> {
    let mut value = |object, field| tables.value(object, field, memory);
    let queue = value(0, "AbstractInterpreter::_code")?;
    // From 9, the room that the interpreter has not needed is then given to other code.
    let has_started = match value(0, "Universe::_fully_initialized") {
        Some(flag) => flag & 0xff != 0,
        None => {
            value(queue, "StubQueue::_queue_end")? as u32
                == value(queue, "StubQueue::_buffer_limit")? as u32
        }
    };
    let major = value(0, "Abstract_VM_Version::_vm_major_version").filter(|_| has_started)? as u32;
    // Up to Java 8, HotSpot counted its own versions.
    Some(match tables.has("CodeCache::_heap") {
        true => major.saturating_sub(17),
        false => major,
    })
}

impl Vm {
    /// `None` if the version is not supported, or the build lacks something.
    pub(super) fn read(version: u32, tables: &Tables, memory: &mut dyn Memory) -> Option<Self> {
        let mut layout = fields(version, tables).filter(|_| VERSIONS.contains(&version))?;
        find_code(&mut layout, tables, memory)?;
        let at = |field| tables.offset(field);
        let link = |pointer: Option<&str>, offset: Option<&str>| {
            let find =
                |field: Option<&str>| field.map_or(Some(None), |it| tables.offset(it).map(Some));
            Some(Link {
                pointer: find(pointer)?,
                offset: find(offset)?,
            })
        };
        let pointer = |field| link(Some(field), None);
        let inside = |field| link(None, Some(field));
        let (pc_descs, scopes, metadata) = if version < 25 {
            let pc_descs = inside("nmethod::_scopes_pcs_offset")?;
            let scopes = pointer("CompiledMethod::_scopes_data_begin")
                .or(inside("nmethod::_scopes_data_offset"))?;
            (
                [pc_descs, inside("nmethod::_dependencies_offset")?],
                [scopes, pc_descs],
                [inside("nmethod::_metadata_offset")?, scopes],
            )
        } else {
            let immutable = |field| link(Some("nmethod::_immutable_data"), Some(field));
            let mutable = |field| link(Some("CodeBlob::_mutable_data"), Some(field));
            let scopes = immutable("nmethod::_scopes_data_offset")?;
            (
                [immutable("nmethod::_scopes_pcs_offset")?, scopes],
                [scopes, immutable("nmethod::_immutable_data_size")?],
                [
                    mutable("CodeBlob::_relocation_size")?,
                    mutable("CodeBlob::_mutable_data_size")?,
                ],
            )
        };
        let deopt_handlers = match version {
            8 => [
                "nmethod::_deoptimize_offset",
                "nmethod::_deoptimize_mh_offset",
            ]
            .map(inside),
            25 => [
                "nmethod::_deopt_handler_offset",
                "nmethod::_deopt_mh_handler_offset",
            ]
            .map(inside),
            _ => [
                "CompiledMethod::_deopt_handler_begin",
                "CompiledMethod::_deopt_mh_handler_begin",
            ]
            .map(pointer),
        };
        Some(Self {
            version,
            layout,
            code: [
                pointer("CodeBlob::_code_begin").or(inside("CodeBlob::_code_offset"))?,
                inside("CodeBlob::_data_offset")?,
            ],
            frame_words: at("CodeBlob::_frame_size")?,
            frame_complete: at("CodeBlob::_frame_complete_offset")?,
            oop_maps: at("CodeBlob::_oop_maps")?,
            tier: at("nmethod::_comp_level")?,
            original_pc: at("nmethod::_orig_pc_offset")?,
            deopt_handlers: [deopt_handlers[0]?, deopt_handlers[1]?],
            pc_descs,
            scopes,
            metadata,
            const_flags: at("ConstMethod::_flags").or(at("ConstMethod::_flags._flags"))?,
        })
    }
}

fn fields(version: u32, tables: &Tables) -> Option<Layout> {
    let at = |field| tables.offset(field);
    Some(Layout {
        block_bytes: tables.size("HeapBlock")?,
        block_used: at("HeapBlock::Header::_used")?,
        blob_size: at("CodeBlob::_size")?,
        blob_header_size: at("CodeBlob::_header_size")?,
        blob_name: at("CodeBlob::_name")?,
        nmethod_bytes: tables.size("nmethod")?,
        nmethod_method: at("nmethod::_method").or(at("CompiledMethod::_method"))?,
        nmethod_compile_id: at("nmethod::_compile_id")?,
        method_const: at("Method::_constMethod")?,
        const_bytes: tables.size("ConstMethod")?,
        const_words: at("ConstMethod::_constMethod_size")?,
        const_pool: at("ConstMethod::_constants")?,
        const_code_size: at("ConstMethod::_code_size")?,
        const_name: at("ConstMethod::_name_index")?,
        const_signature: at("ConstMethod::_signature_index")?,
        pool_bytes: tables.size("ConstantPool")?,
        pool_holder: at("ConstantPool::_pool_holder")?,
        pool_source: at("ConstantPool::_source_file_name_index").unwrap_or(0),
        class_source: at("InstanceKlass::_source_file_name_index").unwrap_or(0),
        class_name: at("Klass::_name")?,
        symbol_length: at("Symbol::_length")?,
        symbol_body: at("Symbol::_body")?,
        // Java 9 added the class's mirror to the frame.
        saved_bytecode_pointer: if version == 8 { 8 } else { 9 },
        ..Layout::default()
    })
}

/// The addresses of the code heaps.
fn heaps(tables: &Tables, memory: &mut dyn Memory) -> Option<Vec<u64>> {
    if let Some(only) = tables.value(0, "CodeCache::_heap", memory) {
        return Some(vec![only]);
    }
    let array = tables.value(0, "CodeCache::_heaps", memory)?;
    let lengths = ["GrowableArrayBase::_len", "GenericGrowableArray::_len"];
    let length = lengths
        .iter()
        .find_map(|it| tables.value(array, it, memory))? as u32;
    let items = tables.value(array, "GrowableArray<int>::_data", memory)?;
    let indexes = 0..u64::from(length).min(HEAPS as u64);
    indexes
        .map(|it| memory.word(items.wrapping_add(8 * it)))
        .collect()
}

/// Fills in where the heaps and the interpreter are.
fn find_code(layout: &mut Layout, tables: &Tables, memory: &mut dyn Memory) -> Option<()> {
    let mut found = Vec::new();
    for heap in heaps(tables, memory)? {
        let space = |field| Some(heap.wrapping_add(tables.offset(field)?.into()));
        let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
        let mut value = |object, field| tables.value(object, field, memory);
        layout.segment_shift = value(heap, "CodeHeap::_log2_segment_size")? as u16;
        found.push([
            value(code, "VirtualSpace::_low_boundary")?,
            value(code, "VirtualSpace::_high_boundary")?,
            value(map, "VirtualSpace::_low_boundary")?,
        ]);
    }
    let cache = found.iter().map(|[start, ..]| *start).min()?;
    let offset = |address: u64| u32::try_from(address.checked_sub(cache)?).ok();
    for (heap, [start, end, segments]) in layout.heaps.iter_mut().zip(found) {
        *heap = Heap {
            segments,
            start: offset(start)?,
            end: offset(end)?,
        };
        layout.cache_bytes = layout.cache_bytes.max(heap.end);
    }
    let mut value = |object, field| tables.value(object, field, memory);
    let queue = value(0, "AbstractInterpreter::_code")?;
    layout.cache = cache;
    layout.interpreter_start = offset(value(queue, "StubQueue::_stub_buffer")?)?;
    layout.interpreter_bytes = value(queue, "StubQueue::_buffer_limit")? as u32;
    (layout.interpreter_bytes <= MAX_INTERPRETER_BYTES).then_some(())
}
