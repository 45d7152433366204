//! No bytes make a decoder panic, and whatever decodes encodes to the same bytes again.
#![no_main]

use bytes::Bytes;
use leat::native::{Encoder, LENGTH_BYTES, LoginReply, LoginRequest, Reply, Request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let frame = Bytes::copy_from_slice(input);
    let mut encoder = Encoder::new();
    if let Ok(request) = Request::decode(frame.clone()) {
        request.encode(&mut encoder);
    } else if let Ok(reply) = Reply::decode(frame.clone()) {
        reply.encode(&mut encoder);
    } else if let Ok(request) = LoginRequest::decode(frame.clone()) {
        request.encode(&mut encoder);
    } else if let Ok(reply) = LoginReply::decode(frame) {
        reply.encode(&mut encoder);
    } else {
        return;
    }
    assert_eq!(&encoder.take().concat()[LENGTH_BYTES..], input);
});
