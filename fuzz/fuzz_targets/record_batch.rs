//! No records make the batch check panic, and a consumer can read whatever it admits.
#![no_main]

use leat::record::{BatchBuilder, Compression, HEADER_BYTES, Rules, Sequence, check, records};

const RULES: Rules = Rules {
    max_batch_bytes: usize::MAX,
    require_keys: false,
    append_time_ms: None,
    timestamps: i64::MIN..=i64::MAX,
};
const LENGTH: std::ops::Range<usize> = 8..12;
const CRC: std::ops::Range<usize> = 17..21;

// The fuzzer would never guess a CRC, so its input becomes the body of an otherwise sound batch.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [codec, count, body @ ..] = input else {
        return;
    };
    let codec = Compression::ALL[usize::from(*codec) % Compression::ALL.len()];
    let count = usize::from(count % 4);
    let mut builder = BatchBuilder::new();
    (0..count).for_each(|_| builder.push(0, None, None, &[]));
    let mut batch = [&builder.finish(codec, Sequence::NONE)[..HEADER_BYTES], body].concat();
    let length = (batch.len() - LENGTH.end) as u32;
    batch[LENGTH].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());

    if let Ok(batch) = check(batch.into(), &RULES, &mut (1 << 20)) {
        let scratch = &mut Vec::new();
        let all: Result<Vec<_>, _> = records(&batch, scratch).unwrap().collect();
        assert_eq!(all.unwrap().len(), count);
    }
});
