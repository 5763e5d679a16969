use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use object::{Object as _, ObjectSymbol as _};

use super::unwind::Tables;
use super::*;
use crate::profile::testing::{every_kind, profile_of, sample};
use crate::profile::{
    CodeKind, CodeOrigin, Filter, Frame, JitDetail, JitFormat, Module, Placement, Profile, Reason,
    Symbol, UnwindData,
};
use crate::units::{Address, Pid, Timestamp};

fn export(path: &Path, profile: &Profile) -> io::Result<Summary> {
    let options = Options {
        origin: Origin::Recording,
        all_code: false,
        files: Files::new(None),
    };
    write(
        path,
        &profile.select(&Filter::default()),
        &options,
        &ProgressBar::hidden(),
    )
}

/// The name at each sample's frames, found as perf finds it: in the latest mapping's file.
fn names_as_perf_finds_them(directory: &Path) -> Vec<Vec<String>> {
    use linux_perf_data::linux_perf_event_reader::EventRecord;
    use linux_perf_data::{PerfFileReader, PerfFileRecord};

    let mut reader =
        PerfFileReader::parse_file(File::open(directory.join(DATA_FILE)).unwrap()).unwrap();
    let (mut mappings, mut stacks) = (Vec::new(), Vec::new());
    while let Some(PerfFileRecord::EventRecord { record, .. }) = reader
        .record_iter
        .next_record(&mut reader.perf_file)
        .unwrap()
    {
        match record.parse().unwrap() {
            EventRecord::Mmap2(it) => {
                let path = String::from_utf8(it.path.as_slice().to_vec()).unwrap();
                mappings.push((it.address..it.address + it.length, it.page_offset, path));
            }
            EventRecord::Sample(sample) => {
                let chain = sample.callchain.unwrap();
                let name = |address| {
                    let (range, start, path) =
                        mappings.iter().rfind(|it| it.0.contains(&address))?;
                    let (offset, bytes) = (address - range.start + start, fs::read(path).ok()?);
                    let file = object::File::parse(&bytes[..]).unwrap();
                    let mut symbols = file.symbols();
                    let found = symbols
                        .find(|it| (it.address()..it.address() + it.size()).contains(&offset))?;
                    Some(found.name().unwrap().to_owned())
                };
                stacks.push(
                    (1..chain.len())
                        .map(|at| name(chain.get(at).unwrap()).unwrap_or_default())
                        .collect(),
                );
            }
            _ => {}
        }
    }
    stacks
}

fn jit(name: &str, start: u64, size: u64) -> impl Fn(u64) -> Arc<Frame> + use<> {
    let detail = JitDetail {
        origin: CodeOrigin::File(JitFormat::PerfMap),
        writer_pid: Pid(1),
        index: 0,
        loaded: Timestamp::ORIGIN,
        lines: Vec::new(),
        unwind: None,
    };
    let symbol = Arc::new(Symbol {
        jit: Some(detail),
        ..Symbol::new(CodeKind::Jit, name, start, size)
    });
    move |address| Arc::new(Frame::new(Address(address), Ok(Arc::clone(&symbol))))
}

#[test]
fn overlapping_functions_of_one_stack_keep_their_names() {
    let (outer, inner) = (jit("outer", 0x1000, 0x100), jit("inner", 0x1040, 0x10));
    let unnamed = Arc::new(Frame::new(Address(0x1044), Err(Reason::Uncertain)));
    let stacks = [
        vec![outer(0x1080), inner(0x1044)],
        vec![inner(0x1045), outer(0x1004)],
        vec![unnamed, outer(0x1045)],
        vec![outer(0x1044)],
    ];
    let profile = profile_of(
        (1..)
            .zip(stacks)
            .map(|(time, frames)| sample(1, time, &frames)),
    );
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(export(directory.path(), &profile).unwrap().functions, 2);
    let expected = [
        &["outer", "inner"][..],
        &["inner", "outer"],
        &["", "outer"],
        &["outer"],
    ];
    assert_eq!(names_as_perf_finds_them(directory.path()), expected);
}

#[test]
fn a_binary_with_another_build_id_is_replaced_by_its_symbols() {
    let path = std::env::current_exe().unwrap().to_str().unwrap().into();
    let module = Arc::new(Module {
        path,
        build_id: vec![1; 20],
    });
    let frame = |file_offset: u64, symbol: Option<Symbol>| {
        let placement = Some(Placement::new(Arc::clone(&module), file_offset));
        let symbol = symbol.map(Arc::new).ok_or(Reason::NoSymbol);
        Arc::new(Frame {
            placement,
            ..Frame::new(Address(0x40_0000 + file_offset), symbol)
        })
    };
    let hot = Symbol::new(CodeKind::Native, "hot", 0x900_0000, 4);
    hot.code.set(Box::new(*b"CODE")).unwrap();
    let sizeless = Symbol::new(CodeKind::Native, "sizeless", 0x2000, 0);
    let frames = [
        frame(0x900_0003, Some(hot)),
        frame(0x2010, Some(sizeless)),
        frame(0x111, None),
    ];
    let directory = tempfile::tempdir().unwrap();
    export(directory.path(), &profile_of([sample(1, 1, &frames)])).unwrap();
    assert_eq!(
        names_as_perf_finds_them(directory.path()),
        [["hot", "sizeless", ""]]
    );
    let only_entry = |path: &Path| fs::read_dir(path).unwrap().next().unwrap().unwrap().path();
    let bytes = fs::read(only_entry(&only_entry(&directory.path().join("native")))).unwrap();
    assert!(bytes.len() < 4096 && bytes[elf::TEXT as usize..].starts_with(b"CODE"));
}

#[test]
fn every_sample_is_read_back() {
    let (profile, directory) = (profile_of(every_kind()), tempfile::tempdir().unwrap());
    export(directory.path(), &profile).unwrap();
    let data = PerfData::open(File::open(directory.path().join(DATA_FILE)).unwrap(), None).unwrap();
    let (again, _) = crate::perf_data::read(&data, &ProgressBar::hidden()).unwrap();
    let samples = |profile: &Profile| {
        let samples = profile.samples(&Filter::default()).map(|stored| {
            let depth = profile.stacks().ancestry(stored.stack).count();
            (stored.time, profile.thread(stored.thread).tid, depth)
        });
        samples.collect::<BTreeSet<_>>()
    };
    assert_eq!(samples(&again), samples(&profile));
}

#[test]
fn only_an_untouched_export_is_replaced() {
    let (profile, parent) = (profile_of(every_kind()), tempfile::tempdir().unwrap());
    let (path, data) = (
        parent.path().join("out"),
        parent.path().join("out").join(DATA_FILE),
    );
    export(&path, &profile).unwrap();
    export(&path, &profile).unwrap();
    fs::write(&data, "from perf record").unwrap();
    let error = export(&path, &profile).err().unwrap();
    assert!(
        error.to_string().contains("other files, such as perf.data"),
        "{error}"
    );
    assert_eq!(fs::read(data).unwrap(), b"from perf record");
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
}

#[test]
fn a_binarys_name_cannot_change_a_path() {
    let names = ["libstdc++.so.6", "[vdso]", "..", "../a b\n"].map(native::safe_file_name);
    assert_eq!(names, ["libstdc++.so.6", "[vdso]", "_", "_a_b_"]);
}

#[test]
fn only_the_functions_own_frame_entry_is_kept_and_it_points_at_the_code() {
    let words = |words: &[i32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    // As V8 writes it, with an LSDA pointer that is left out.
    let cie = [
        words(&[20, 0]),
        b"\x03zLR\0\x01\x78\x10\x02\xff\x1b\x0c\x07\x08\0\0".into(),
    ]
    .concat();
    let fde = |at: i32, frames_at: i32, start: i32| {
        words(&[16, at + 4, start - (frames_at + at + 8), 13, 0])
    };
    let data = UnwindData {
        eh_frame: [cie.clone(), fde(24, -0x1000, -16), fde(44, -0x1000, 0)].concat(),
        eh_frame_hdr: Vec::new(),
        eh_frame_offset: -0x1000,
        mapped_size: 0,
    };
    let tables = Tables::new(&data, 13).unwrap();
    assert_eq!(tables.frames, [cie, fde(24, 16, 0), words(&[0])].concat());
    assert_eq!(tables.header[4..], words(&[-52, 1, -64, -24]));
}
