//! The form of a commit's body and of a checkpoint's: one value, and then others up to the end.

use serde::de::DeserializeOwned;

pub fn head_and_items<H: DeserializeOwned, T: DeserializeOwned>(
    body: &[u8],
) -> postcard::Result<(H, Vec<T>)> {
    let ((head, mut rest), mut items) = (postcard::take_from_bytes(body)?, Vec::new());
    while !rest.is_empty() {
        let item;
        (item, rest) = postcard::take_from_bytes(rest)?;
        items.push(item);
    }
    Ok((head, items))
}
