//! Finds struct fields in the kernel's BTF.
//!
//! The crates that do this build the whole type graph, which takes longer than all the rest of
//! start-up. This makes one pass that notes where each type begins.

use super::abi::Offsets;

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const MAX_NESTING: u32 = 16;

struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type begins, from id 1.
    starts: Vec<usize>,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The three words that every type starts with.
struct Type {
    start: usize,
    name: u32,
    info: u32,
    size_or_target: u32,
}

impl Type {
    fn at(types: &[u8], start: usize) -> Option<Self> {
        let field = |index: usize| word(types, start + 4 * index);
        Some(Self {
            start,
            name: field(0)?,
            info: field(1)?,
            size_or_target: field(2)?,
        })
    }

    fn kind(&self) -> u32 {
        self.info >> 24 & 0x7f
    }

    fn members(&self) -> usize {
        (self.info & 0xff_ffff) as usize
    }

    fn length(&self) -> Option<usize> {
        Some(
            12 + match self.kind() {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 4,
                3 => 12,
                6 | 13 => 8 * self.members(),
                STRUCT | UNION | 15 | 19 => 12 * self.members(),
                _ => return None,
            },
        )
    }
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        if *bytes.first_chunk()? != MAGIC.to_ne_bytes() {
            return None;
        }
        let body = bytes.get(word(bytes, 4)? as usize..)?;
        let section = |at| {
            body.get(word(bytes, at)? as usize..)?
                .get(..word(bytes, at + 4)? as usize)
        };
        let (types, strings) = (section(8)?, section(16)?);
        let (mut starts, mut start) = (Vec::new(), 0);
        // Types after one of an unknown kind cannot be found, but those before it can.
        while let Some(length) = Type::at(types, start).and_then(|found| found.length()) {
            starts.push(start);
            start += length;
        }
        Some(Self {
            types,
            strings,
            starts,
        })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self
            .strings
            .get(offset as usize..)
            .and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn structs_and_typedefs(&self) -> Vec<Type> {
        let types = self
            .starts
            .iter()
            .filter_map(|&start| Type::at(self.types, start));
        types
            .filter(|found| matches!(found.kind(), STRUCT | TYPEDEF) && found.name != 0)
            .collect()
    }

    /// The type with this id, behind any typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type> {
        for _ in 0..MAX_NESTING {
            let found = Type::at(self.types, *self.starts.get((id as usize).checked_sub(1)?)?)?;
            if !matches!(found.kind(), 8..=11 | 18) {
                return Some(found);
            }
            id = found.size_or_target;
        }
        None
    }

    /// A member's byte offset and type id. It may be inside anonymous structs and unions.
    fn member(&self, parent: &Type, name: &str, depth: u32) -> Option<(u32, u32)> {
        if !matches!(parent.kind(), STRUCT | UNION) || depth > MAX_NESTING {
            return None;
        }
        (0..parent.members()).find_map(|index| {
            let member = Type::at(self.types, parent.start + 12 * (index + 1))?;
            let (id, offset) = (member.info, (member.size_or_target & 0xff_ffff) / 8);
            if member.name != 0 {
                return self.is_named(member.name, name).then_some((offset, id));
            }
            let (inner, id) = self.member(&self.resolve(id)?, name, depth + 1)?;
            Some((offset + inner, id))
        })
    }

    fn find<'t>(&self, types: &'t [Type], kind: u32, name: &str) -> Option<&'t Type> {
        let mut types = types.iter();
        types.find(|found| found.kind() == kind && self.is_named(found.name, name))
    }

    /// How many parameters the function has that a typedef points to.
    fn parameters(&self, types: &[Type], name: &str) -> Option<usize> {
        let pointer = self.resolve(self.find(types, TYPEDEF, name)?.size_or_target)?;
        Some(self.resolve(pointer.size_or_target)?.members())
    }

    /// The offset of `struct.member.member`, or for a bare name, the struct's size.
    fn measure(&self, types: &[Type], path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let root = self.find(types, STRUCT, names.next()?)?;
        let Some(first) = names.next() else {
            return Some(root.size_or_target);
        };
        let (mut offset, mut id) = self.member(root, first, 0)?;
        for name in names {
            let inner = self.member(&self.resolve(id)?, name, 0)?;
            (offset, id) = (offset + inner.0, inner.1);
        }
        Some(offset)
    }
}

/// What the kernel programs must be told of the running kernel.
pub(super) struct KernelLayout {
    pub offsets: Offsets,
    pub has_switch_state: bool,
    /// Whether a tracing program may use a hash map that allocates as it grows, as from Linux 6.1. Before
    /// that, merely loading one makes the kernel warn.
    pub has_bpf_allocator: bool,
}

/// The error is what could not be found.
pub(super) fn layout(bytes: &[u8]) -> Result<KernelLayout, &'static str> {
    let btf = Btf::parse(bytes).ok_or("a valid header")?;
    let types = btf.structs_and_typedefs();
    let find = |path| btf.measure(&types, path).ok_or(path);
    let offsets = Offsets {
        task_flags: find("task_struct.flags")?,
        task_state: find("task_struct.__state").or_else(|_| find("task_struct.state"))?,
        task_stack: find("task_struct.stack")?,
        // A kernel for one CPU has none.
        task_on_cpu: find("task_struct.on_cpu").unwrap_or(0),
        task_comm: find("task_struct.comm")?,
        task_mm: find("task_struct.mm")?,
        task_files: find("task_struct.files")?,
        task_fs: find("task_struct.fs")?,
        // A kernel with no cgroups has none.
        task_cgroups: find("task_struct.cgroups").or_else(|_| find("task_struct.nsproxy"))?,
        task_real_parent: find("task_struct.real_parent")?,
        task_signal: find("task_struct.signal")?,
        task_group_leader: find("task_struct.group_leader")?,
        task_thread_pid: find("task_struct.thread_pid")?,
        task_start_boottime: find("task_struct.start_boottime")?,
        task_self_exec_id: find("task_struct.self_exec_id")?,
        task_thread_pointer: find("task_struct.thread.fsbase")?,
        task_signal_stack: find("task_struct.sas_ss_sp")?,
        task_signal_stack_size: find("task_struct.sas_ss_size")?,
        mm_start_stack: find("mm_struct.start_stack")?,
        mm_exe_file: find("mm_struct.exe_file")?,
        fs_root: find("fs_struct.root")?,
        signal_live: find("signal_struct.live")?,
        pid_level: find("pid.level")?,
        pid_numbers: find("pid.numbers")?,
        upid_size: find("upid")?,
        upid_ns: find("upid.ns")?,
        pid_namespace_inum: find("pid_namespace.ns.inum")?,
        files_fdt: find("files_struct.fdt")?,
        fdtable_fd: find("fdtable.fd")?,
        file_path: find("file.f_path")?,
        file_dentry: find("file.f_path.dentry")?,
        file_inode: find("file.f_inode")?,
        file_flags: find("file.f_flags")?,
        file_pos: find("file.f_pos")?,
        dentry_name: find("dentry.d_name.name")?,
        dentry_name_len: find("dentry.d_name.len")?,
        inode_mode: find("inode.i_mode")?,
        inode_ino: find("inode.i_ino")?,
        inode_size: find("inode.i_size")?,
        inode_sb: find("inode.i_sb")?,
        super_block_dev: find("super_block.s_dev")?,
    };
    Ok(KernelLayout {
        offsets,
        // The first parameter is the tracepoint's own.
        has_switch_state: btf.parameters(&types, "btf_trace_sched_switch") == Some(5),
        has_bpf_allocator: find("bpf_mem_alloc").is_ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int first; union { const struct inner { int first; int second; } named; }; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0inner\0first\0second\0named\0";
        #[rustfmt::skip]
        let types: &[u32] = &[
            0, 1 << 24, 4, 32,
            7, STRUCT << 24 | 2, 8, 13, 1, 0, 19, 1, 32,
            0, 10 << 24, 2,
            0, UNION << 24 | 1, 8, 26, 3, 0,
            1, STRUCT << 24 | 2, 16, 13, 1, 0, 0, 4, 64,
        ];
        let length = 4 * types.len() as u32;
        let header = [
            u32::from(MAGIC) | 1 << 16,
            24,
            0,
            length,
            length,
            strings.len() as u32,
        ];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(types),
            strings,
        ]
        .concat()
    }

    #[test]
    fn fields_are_found_through_anonymous_unions_and_qualifiers() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        let measure = |path| btf.measure(&btf.structs_and_typedefs(), path);
        assert_eq!(measure("outer.named.second"), Some(12));
        assert_eq!(measure("outer"), Some(16));
        assert_eq!(measure("outer.second"), None);
    }

    #[test]
    fn what_is_missing_is_named() {
        assert_eq!(layout(&sample()).err(), Some("task_struct.flags"));
        assert_eq!(layout(&sample()[..40]).err(), Some("a valid header"));
    }
}
