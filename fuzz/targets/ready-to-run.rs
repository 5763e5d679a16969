#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| jitsym::internals::fuzz::elf(bytes));
