//! Joins the checks in `leat::fuzz` to libFuzzer.

/// The program for one target. It first writes its seeds to the directory that `FUZZ_SEEDS` names.
#[macro_export]
macro_rules! program {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(
            init: {
                if let Some(corpus) = std::env::var_os("FUZZ_SEEDS") {
                    $target.write_seeds(corpus.as_ref()).expect("a directory for the seeds");
                }
            },
            |input: &[u8]| $target.check(input)
        );
    };
}
