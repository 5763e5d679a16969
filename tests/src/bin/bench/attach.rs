//! Attaching to a process whose dump is already large.

use std::time::Instant;

use anyhow::{Result, ensure};
use jitsym_tests::{Jit, Lab, Profile, eventually};

use crate::Bench;
use crate::run::{heap_mb, jitsym};
use crate::table::{Figures, row};

const CODE_BYTES: u64 = 8000;

pub(crate) fn rows(bench: &Bench) -> Result<()> {
    for megabytes in bench.sizes(100) {
        let (lab, mut figures) = (Lab::new(), Figures::default());
        let steps = format!("open dump; load 1 at=0x1000 size={CODE_BYTES}");
        let mut jit = Jit::start(&lab, &steps);
        let functions = megabytes * 1_000_000 / CODE_BYTES;
        jit.run(&format!("for n 10 {functions} {{ announce 1 index=$n }}"));
        // Its name is the last thing in the file.
        jit.send("load 0; spin 0 input");
        for _ in 0..bench.rounds(3) {
            let mut record = jitsym(&lab, &format!("record -F 999 --pid {}", jit.pid));
            let start = Instant::now();
            let mut record = lab.spawn(&mut record);
            record.await_stderr("jitsym: recording ");
            figures.add("sampling", start.elapsed().as_secs_f64() * 1e3);
            std::thread::sleep(std::time::Duration::from_millis(100));
            // It reads the rest of the dump before it ends.
            record.signal(libc::SIGINT);
            let mut heap = 0.0_f64;
            eventually("the end", || {
                let now = heap_mb(record.pid());
                heap = heap.max(now.unwrap_or_default());
                now.is_none().then_some(())
            });
            figures.add("named", start.elapsed().as_secs_f64());
            figures.add("heap", heap);
            let profile = Profile::read(&lab, record.finish().success());
            ensure!(profile.judge().verdict().right(0) > 0, "nothing was named");
        }
        let start = Instant::now();
        let mut dump = std::fs::File::open(lab.path(&format!("jit-{}.dump", jit.pid)))?;
        std::io::copy(&mut dump, &mut std::io::sink())?;
        figures.add("read", start.elapsed().as_secs_f64());
        let [sampling, named, heap, read] = [
            ("sampling", " ms"),
            ("named", " s"),
            ("heap", " MB"),
            ("read", " s"),
        ]
        .map(|(name, unit)| figures.show(name, unit));
        row(
            &format!("Attach to a {megabytes} MB dump"),
            &format!("sampling after {sampling}; named and done after {named}; heap {heap}"),
            &format!("reading the file: {read}"),
        );
    }
    Ok(())
}
