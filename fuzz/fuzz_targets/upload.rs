#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| bb_harness::fuzzing::upload(input));
