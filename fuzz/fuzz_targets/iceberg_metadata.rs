#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| datafusion_weir::fuzz::iceberg_metadata(input));
