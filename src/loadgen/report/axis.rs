//! Chooses an axis's range and ticks, and places values along it.

use super::units::brief;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From zero.
    Linear,
    Logarithmic,
    /// From 0 to 99.999, with the same room for each further nine.
    Percentile,
}

pub struct Axis {
    scale: Scale,
    /// Ascending, and at least two: the first and last are the axis's ends.
    pub ticks: Vec<f64>,
}

impl Axis {
    pub fn covering(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let positive = values.filter(|value| value.is_normal() && *value > 0.0);
        let bounds = positive
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((1.0, 1.0));
        let ticks = match scale {
            Scale::Percentile => vec![0.0, 50.0, 90.0, 99.0, 99.9, 99.99, 99.999],
            Scale::Linear => {
                let fine = round_numbers(most / 60.0, most, &[1.0, 2.0, 5.0]);
                let step = fine
                    .into_iter()
                    .find(|step| most / step <= 6.0)
                    .unwrap_or(most);
                (0..=(most / step).ceil() as u32)
                    .map(|index| f64::from(index) * step)
                    .collect()
            }
            Scale::Logarithmic if most / least > 1000.0 => round_numbers(least, most, &[1.0]),
            Scale::Logarithmic => round_numbers(least / 1.01, most * 1.01, &[1.0, 2.0, 5.0]),
        };
        Self { scale, ticks }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn place(&self, value: f64) -> f64 {
        let stretch = |value: f64| match self.scale {
            Scale::Linear => value,
            Scale::Logarithmic => value.log10(),
            Scale::Percentile => -(100.0 - value).log10(),
        };
        let (first, last) = (
            stretch(self.ticks[0]),
            stretch(self.ticks[self.ticks.len() - 1]),
        );
        ((stretch(value) - first) / (last - first)).clamp(0.0, 1.0)
    }

    pub fn label(&self, tick: f64) -> String {
        match self.scale {
            Scale::Percentile => format!("{tick}%"),
            Scale::Linear | Scale::Logarithmic => brief(tick),
        }
    }
}

/// Powers of ten times `multiples`, from the last at or below `least` to the first at or above `most`.
fn round_numbers(least: f64, most: f64, multiples: &[f64]) -> Vec<f64> {
    let powers = least.log10().floor() as i32..=most.log10().ceil() as i32;
    let all = powers.flat_map(|power| multiples.iter().map(move |times| times * 10f64.powi(power)));
    let mut numbers: Vec<f64> = all.collect();
    numbers.truncate(numbers.partition_point(|&number| number < most) + 1);
    numbers.split_off(
        numbers
            .partition_point(|&number| number <= least)
            .saturating_sub(1),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_few_ticks_span_the_values(powers in prop::collection::vec(-4.0..8.0f64, 0..4), log: bool) {
            let values = powers.iter().map(|power| 10f64.powf(*power));
            let scale = if log { Scale::Logarithmic } else { Scale::Linear };
            let axis = Axis::covering(scale, values.clone().chain([0.0]));
            prop_assert!((2..=14).contains(&axis.ticks.len()) && axis.ticks.is_sorted());
            for value in values {
                prop_assert!(axis.ticks[0] <= value && value <= axis.ticks[axis.ticks.len() - 1]);
            }
        }
    }
}
