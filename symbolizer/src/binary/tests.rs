//! The store, on small files. Workers are threads here: the end-to-end suite has real ones.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{FileExt as _, PermissionsExt as _};
use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;

use super::store::Store;
use super::testing::{START, image, symbols};
use super::{BinaryFile, own_root, wait_for};
use crate::host::open::OpenFile;
use crate::profile::Reason;

const NO_ID: &[u8] = b"";
const ONE_ID: &[u8] = b"\x04\0\0\0\x04\0\0\0\x03\0\0\0GNU\0same";

/// A program whose names lie in neither its first page nor its last.
fn program(names: &[&str], note: &[u8]) -> Vec<u8> {
    let [table, strings] = symbols(names);
    image(&[
        (".text", &[0xc3; 64]),
        (".symtab", &table),
        (".strtab", &strings),
        (".note.gnu.build-id", note),
        (".data", &[0; 4096]),
    ])
}

struct Disk {
    store: &'static Store,
    folder: TempDir,
}

impl Disk {
    fn new(budget: usize) -> Self {
        let store = Box::leak(Box::new(Store::new(budget)));
        Self {
            store,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Writes as `cp -p` does: into the same inode, and with one time for all files.
    fn put(&self, name: &str, content: &[u8]) -> Arc<BinaryFile> {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        let times = FileTimes::new().set_modified(std::time::UNIX_EPOCH);
        File::open(&path).unwrap().set_times(times).unwrap();
        self.open(&path)
    }

    fn overwrite(&self, old: &BinaryFile, content: &[u8]) -> Arc<BinaryFile> {
        // A file's times may be as coarse as the kernel's tick.
        let mut rewrites = std::iter::repeat_with(|| self.put(&old.module.path, content));
        rewrites
            .find(|new| new.state.status_version != old.state.status_version)
            .unwrap()
    }

    fn open(&self, path: &Path) -> Arc<BinaryFile> {
        let open = OpenFile::own(File::open(path).unwrap(), path);
        self.store.open(open).unwrap().unwrap()
    }

    fn pass(&self, seconds: u32) {
        (0..seconds).for_each(|_| self.store.tidy());
    }
}

fn first_name(file: &Arc<BinaryFile>) -> Result<String, Reason> {
    wait_for(|| Ok(file.lookup(own_root())?.symbol(START)?.name.to_string()))
}

fn serial(file: &Arc<BinaryFile>) -> u64 {
    wait_for(|| Ok(file.lookup(own_root())?.serial())).unwrap()
}

/// Whether its names can be had with no job.
fn has_table(file: &Arc<BinaryFile>) -> bool {
    file.lookup(own_root())
        .is_ok_and(|it| it.symbol(START).is_ok())
}

#[test]
fn replicas_share_a_table() {
    for note in [NO_ID, ONE_ID] {
        let disk = Disk::new(1 << 20);
        let [one, replica] =
            ["one", "replica"].map(|name| disk.put(name, &program(&["main"], note)));
        assert_eq!(first_name(&one).unwrap(), "main");
        assert_eq!(serial(&one), serial(&replica));
        assert!(has_table(&replica));
    }
}

#[test]
fn files_that_differ_only_in_the_middle_have_their_own_names() {
    let disk = Disk::new(1 << 20);
    let [old, new] = ["old", "new"].map(|name| disk.put(name, &program(&[name], NO_ID)));
    assert_eq!(
        [&old, &new].map(|it| first_name(it).unwrap()),
        ["old", "new"]
    );
}

#[test]
fn a_build_id_that_two_programs_have_does_not_join_them() {
    let disk = Disk::new(1 << 20);
    let [short, longer] = ["short", "longer"].map(|name| disk.put(name, &program(&[name], ONE_ID)));
    assert_eq!(
        [&short, &longer].map(|it| first_name(it).unwrap()),
        ["short", "longer"]
    );
}

#[test]
fn a_file_that_is_overwritten_in_place_is_another_binary() {
    let disk = Disk::new(1 << 20);
    let old = disk.put("plugin.so", &program(&["old"], NO_ID));
    assert_eq!(first_name(&old).unwrap(), "old");
    let new = disk.overwrite(&old, &program(&["new"], NO_ID));
    assert_eq!(
        [&old, &new].map(|it| first_name(it).unwrap()),
        ["old", "new"]
    );
}

#[test]
fn a_file_that_is_overwritten_before_it_is_read_gives_no_name() {
    for (note, new_name) in [(ONE_ID, "a_new_name"), (NO_ID, "new")] {
        let disk = Disk::new(1 << 20);
        let old = disk.put("plugin.so", &program(&["old"], note));
        disk.overwrite(&old, &program(&[new_name], note));
        assert_eq!(first_name(&old), Err(Reason::UnreadableBinary));
    }
}

#[test]
fn a_file_is_still_read_after_a_change_that_leaves_its_content() {
    let changes: [fn(&Path) -> std::io::Result<()>; 4] = [
        |path| fs::remove_file(path),
        |path| fs::rename(path, path.with_extension("moved")),
        |path| fs::hard_link(path, path.with_extension("link")),
        |path| fs::set_permissions(path, fs::Permissions::from_mode(0o500)),
    ];
    for change in changes {
        let disk = Disk::new(1 << 20);
        let file = disk.put("unpacked.so", &program(&["main"], NO_ID));
        change(Path::new(&*file.module.path)).unwrap();
        assert_eq!(first_name(&file).unwrap(), "main");
    }
}

#[test]
fn thousands_of_sections_hide_no_symbol() {
    let [table, strings] = symbols(&["main"]);
    let mut sections = vec![(".text.part", &[0xc3; 16][..]); 3000];
    sections.extend([(".symtab", &table[..]), (".strtab", &strings)]);
    let disk = Disk::new(1 << 20);
    assert_eq!(
        first_name(&disk.put("app", &image(&sections))).unwrap(),
        "main"
    );
}

#[test]
fn only_a_table_that_is_not_in_use_makes_room() {
    let disk = Disk::new(16 << 10);
    let put = |name: &str| disk.put(name, &program(&[name, &"x".repeat(5000)], NO_ID));
    let [busy, idle, refused, late] = ["busy", "idle", "refused", "late"].map(put);
    assert!(first_name(&busy).is_ok() && first_name(&idle).is_ok());
    assert_eq!(first_name(&refused), Err(Reason::BinaryOverLimit));
    assert!(disk.store.take_warnings()[0].contains("at the limit for all of them"));
    for _ in 0..3 {
        disk.pass(5);
        assert!(has_table(&busy));
    }
    assert_eq!(first_name(&late).unwrap(), "late");
    assert_eq!([&busy, &idle].map(has_table), [true, false]);
}

#[test]
fn a_table_outlives_its_descriptor_for_a_minute() {
    let disk = Disk::new(1 << 20);
    let path = disk.folder.path().join("app");
    let first = serial(&disk.put("app", &program(&["main"], ONE_ID)));
    let is_open = || {
        fs::read_dir("/proc/self/fd")
            .unwrap()
            .any(|it| fs::read_link(it.unwrap().path()).is_ok_and(|it| it == path))
    };
    // On overlayfs, a job closes it.
    assert!((0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        !is_open()
    }));
    disk.pass(59);
    assert_eq!(serial(&disk.open(&path)), first);
    assert!((0..1000).any(|_| {
        disk.pass(61);
        serial(&disk.open(&path)) != first
    }));
}

#[test]
fn a_symbol_table_over_the_limit_is_named_as_that() {
    let (disk, content) = (Disk::new(1 << 20), program(&["main"], ONE_ID));
    let path = Path::new(&*disk.put("huge", &content).module.path).to_owned();
    let file = File::options().write(true).open(&path).unwrap();
    let sections = u64::from_le_bytes(*content[40..].first_chunk().unwrap());
    file.write_all_at(&(24_u64 << 30).to_le_bytes(), sections + 2 * 64 + 32)
        .unwrap();
    file.set_len(32 << 30).unwrap();
    assert_eq!(first_name(&disk.open(&path)), Err(Reason::BinaryOverLimit));
    assert!(disk.store.take_warnings()[0].contains("over the limit of 256 MiB"));
}

#[test]
fn a_stripped_file_and_a_damaged_one_have_different_reasons() {
    let (disk, whole) = (Disk::new(1 << 20), program(&["main"], NO_ID));
    let stripped = disk.put("stripped", &image(&[(".text", &[0xc3; 64])]));
    let cut = disk.put("cut", &whole[..whole.len() - 100]);
    assert_eq!(
        [&stripped, &cut].map(first_name),
        [Err(Reason::NoSymbol), Err(Reason::UnreadableBinary)]
    );
}

#[test]
fn a_file_is_readable_though_an_asker_found_its_binary_before_its_job_ended() {
    let disk = Disk::new(1 << 20);
    let [file, replica] = ["file", "replica"].map(|name| disk.put(name, &program(&["f"], ONE_ID)));
    replica.identify().unwrap();
    assert!(file.binary().is_ok());
    assert_eq!(file.identify(), Some(()));
}
