#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ferrylog_simulation::fuzzing::journal(input));
