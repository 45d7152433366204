//! No bytes make a decoder panic, and whatever decodes encodes to the same bytes again.
#![no_main]

use bytes::Bytes;
use leat::native::{Encoder, LENGTH_BYTES, Reply, Request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let frame = Bytes::copy_from_slice(input);
    let mut encoder = Encoder::new();
    match (Request::decode(frame.clone()), Reply::decode(frame)) {
        (Ok(request), _) => request.encode(&mut encoder),
        (_, Ok(reply)) => reply.encode(&mut encoder),
        _ => return,
    }
    assert_eq!(&encoder.take().concat()[LENGTH_BYTES..], input);
});
