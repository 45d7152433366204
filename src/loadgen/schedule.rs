//! When each record of an open-loop run falls due. Nothing that the broker does moves it.

const SECOND_NS: u64 = 1_000_000_000;

/// One thread's share of a rate. Record `i` is due `i × gap` after the first, in exact fractions
/// of a nanosecond, so that no error builds up.
#[derive(Clone, Debug)]
pub struct Schedule {
    due_ns: u64,
    fraction: u64,
    gap_ns: u64,
    gap_fraction: u64,
    denominator: u64,
}

impl Schedule {
    /// The schedule of `mine` out of `all` producers, who together send `rate` records a second.
    /// `rank` sets threads apart, so that their records do not fall due together.
    pub fn new(start_ns: u64, rate: u64, mine: usize, all: usize, rank: usize) -> Self {
        let (numerator, denominator) = (SECOND_NS * all as u64, rate * mine as u64);
        Self {
            due_ns: start_ns + SECOND_NS * rank as u64 / rate,
            fraction: 0,
            gap_ns: numerator / denominator,
            gap_fraction: numerator % denominator,
            denominator,
        }
    }

    pub fn due_ns(&self) -> u64 {
        self.due_ns
    }

    pub fn gap_ns(&self) -> u64 {
        self.gap_ns
    }

    #[inline]
    pub fn advance(&mut self) {
        self.due_ns += self.gap_ns;
        self.fraction += self.gap_fraction;
        if self.fraction >= self.denominator {
            self.fraction -= self.denominator;
            self.due_ns += 1;
        }
    }

    /// How many records are still to fall due before `end_ns`.
    pub fn count_before(&self, end_ns: u64) -> u64 {
        let denominator = u128::from(self.denominator);
        let left = (u128::from(end_ns.saturating_sub(self.due_ns)) * denominator)
            .saturating_sub(self.fraction.into());
        left.div_ceil(u128::from(self.gap_ns) * denominator + u128::from(self.gap_fraction)) as u64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn threads_together_send_the_rate(
            rate in 1..20_000u64, shares in prop::collection::vec(1..9usize, 1..5),
        ) {
            let (all, end_ns) = (shares.iter().sum(), 5 + 3 * SECOND_NS);
            let mut total = 0u64;
            for (rank, &mine) in shares.iter().enumerate() {
                let mut schedule = Schedule::new(5, rate, mine, all, rank);
                let mut left = schedule.count_before(end_ns);
                while schedule.due_ns() < end_ns {
                    schedule.advance();
                    (total, left) = (total + 1, left - 1);
                    prop_assert_eq!(schedule.count_before(end_ns), left);
                }
                prop_assert_eq!(left, 0);
            }
            prop_assert!(total.abs_diff(3 * rate) < shares.len() as u64, "{total}");
        }
    }
}
