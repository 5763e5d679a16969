#![no_main]

use jitsym::internals::fuzz;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| fuzz::recording(bytes));

// A changed file fails its checksum, so most changes are made to its entries.
fuzz_mutator!(|data: &mut [u8], size: usize, room: usize, seed: u32| {
    let mut entries = fuzz::unpack(&data[..size]);
    if seed.is_multiple_of(16) || room == 0 {
        return fuzzer_mutate(data, size, room);
    }
    let length = entries.len().min(room);
    entries.resize(room, 0);
    let length = fuzzer_mutate(&mut entries, length, room);
    let file = fuzz::pack(&entries[..length]);
    let size = file.len().min(room);
    data[..size].copy_from_slice(&file[..size]);
    size
});
