//! Carrying on with the parts of a request that have not been refused.

/// Runs an operation on those asks that have not been refused yet, and returns a result for
/// every ask, in order.
pub async fn on_accepted<A, R, E>(
    asks: Vec<Result<A, E>>,
    run: impl AsyncFnOnce(Vec<A>) -> Vec<Result<R, E>>,
) -> Vec<Result<R, E>> {
    let (mut accepted, mut refused) = (Vec::with_capacity(asks.len()), Vec::new());
    for (index, ask) in asks.into_iter().enumerate() {
        match ask {
            Ok(ask) => accepted.push(ask),
            Err(refusal) => refused.push((index, refusal)),
        }
    }
    let results = if accepted.is_empty() {
        Vec::new()
    } else {
        run(accepted).await
    };
    if refused.is_empty() {
        return results;
    }
    let (mut merged, mut results) = (Vec::new(), results.into_iter());
    for (index, refusal) in refused {
        merged.extend(results.by_ref().take(index - merged.len()));
        merged.push(Err(refusal));
    }
    merged.extend(results);
    merged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn results_keep_their_places_among_refusals(refused: Vec<bool>) {
            let ask = |(index, &refused): (usize, &bool)| match refused {
                true => Err(index),
                false => Ok(index),
            };
            let asks: Vec<_> = refused.iter().enumerate().map(ask).collect();
            let echo = async |asks: Vec<_>| asks.into_iter().map(Ok).collect();
            prop_assert_eq!(futures::executor::block_on(on_accepted(asks.clone(), echo)), asks);
        }
    }
}
