//! Measures the trade between throughput and latency over batch sizes and lingers.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::machine::Machine;
use super::run::Bench;
use super::values::{Rate, Span};
use super::workload::Workload;

/// The rates that are tried when none are given, as shares of the flat-out rate.
const RATE_SHARES: [f64; 5] = [0.01, 0.1, 0.3, 0.6, 0.85];

/// Every batch size is tried with every linger, and adaptive batching beside them, at every rate.
pub struct Grid {
    pub batch_bytes: Vec<usize>,
    pub lingers: Vec<Span>,
    pub rates: Vec<u64>,
    /// The latency for which to name the best setting.
    pub p99: Span,
}

#[derive(Debug, Serialize)]
pub struct Sweep {
    pub broker: String,
    pub protocol: String,
    pub workload: Workload,
    pub machine: Machine,
    pub p99_goal_ms: f64,
    /// By rate, from the lowest. A setting that falls behind is not tried at higher rates.
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub setting: String,
    pub adaptive: bool,
    /// The flags of `leat bench` that choose this setting.
    pub flags: String,
    pub rate: u64,
    pub sustained: bool,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub records_per_batch: f64,
    pub generator_bottleneck: bool,
}

impl Bench {
    pub async fn sweep(&mut self, workload: &Workload, grid: &Grid) -> Result<Sweep> {
        ensure!(
            !workload.is_replay() && workload.backlog_bytes == 0 && workload.total_bytes.is_none(),
            "a sweep needs producers, and takes neither --backlog nor --total"
        );
        let adaptive = Workload {
            linger: None,
            in_flight: None,
            ..workload.clone()
        };
        let mut settings = vec![adaptive.clone()];
        for &batch_bytes in &grid.batch_bytes {
            let fixed = |&linger| Workload {
                batch_bytes,
                linger: Some(linger),
                ..adaptive.clone()
            };
            settings.extend(grid.lingers.iter().map(fixed));
        }
        settings.iter().try_for_each(Workload::check)?;
        let mut rates = grid.rates.clone();
        if rates.is_empty() {
            let top = self.flat_out_rate(&adaptive).await?;
            rates.extend(RATE_SHARES.map(|share| two_digits(top * share)));
            // The broker now deletes all that, which the first point should not pay for.
            let pause = Workload {
                name: "settling".to_owned(),
                rate: Rate::near(rates[0] as f64),
                ..adaptive.clone()
            };
            self.run_once(&pause).await?;
        }
        rates.sort_unstable();
        rates.dedup();

        let (broker, protocol) = self.target();
        let mut points = Vec::new();
        for rate in rates {
            for mut setting in std::mem::take(&mut settings) {
                setting.name = format!("{} at {rate}/s", setting.batching());
                setting.rate = Rate::near(rate as f64);
                let outcome = self.run_once(&setting).await?;
                let (Some(latency), Some(produced)) = (outcome.latency(), outcome.produced) else {
                    anyhow::bail!("no record was timed at {rate}/s: lengthen --duration");
                };
                let sustained = outcome.sustained == Some(true);
                points.push(Point {
                    setting: setting.batching(),
                    adaptive: setting.linger.is_none(),
                    flags: match setting.linger {
                        None => format!("--latency-budget {}", setting.latency_budget),
                        Some(linger) => {
                            format!("--batch-size {} --linger {linger}", setting.batch_bytes)
                        }
                    },
                    rate,
                    sustained,
                    p50_ms: latency.p50_ms,
                    p99_ms: latency.p99_ms,
                    records_per_batch: produced.records_per_batch,
                    generator_bottleneck: outcome.generator.bottleneck,
                });
                settings.extend(sustained.then_some(setting));
            }
        }
        let (machine, p99_goal_ms) = (Machine::this(), grid.p99.0.as_secs_f64() * 1e3);
        Ok(Sweep {
            broker,
            protocol,
            workload: adaptive,
            machine,
            p99_goal_ms,
            points,
        })
    }
}

impl Sweep {
    /// The point with the highest rate that met the goal, and among those the lowest p99.
    pub fn best(&self) -> Option<&Point> {
        let fit = self
            .points
            .iter()
            .filter(|at| at.sustained && at.p99_ms <= self.p99_goal_ms);
        fit.max_by(|a, b| a.rate.cmp(&b.rate).then(b.p99_ms.total_cmp(&a.p99_ms)))
    }

    /// For each rate: adaptive batching and the best fixed setting, where they sustained it.
    pub fn by_rate(&self) -> impl Iterator<Item = (u64, Option<&Point>, Option<&Point>)> {
        self.points.chunk_by(|a, b| a.rate == b.rate).map(|points| {
            let best = |adaptive| {
                let fit = points
                    .iter()
                    .filter(|at| at.sustained && at.adaptive == adaptive);
                fit.min_by(|a, b| a.p99_ms.total_cmp(&b.p99_ms))
            };
            (points[0].rate, best(true), best(false))
        })
    }
}

fn two_digits(rate: f64) -> u64 {
    let step = 10f64.powf(rate.max(10.0).log10().floor() - 1.0);
    (((rate / step).round() * step) as u64).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loadgen::Options;

    #[test]
    fn the_best_setting_is_the_fastest_that_sustained_its_rate_within_the_goal() {
        let point = |(setting, rate, sustained, p99_ms): (&str, u64, bool, f64)| Point {
            setting: setting.to_owned(),
            adaptive: false,
            flags: String::new(),
            rate,
            sustained,
            p50_ms: 0.0,
            p99_ms,
            records_per_batch: 1.0,
            generator_bottleneck: false,
        };
        let points = [
            ("slow", 10, true, 1.0),
            ("second", 20, true, 4.0),
            ("first", 20, true, 3.0),
            ("late", 30, true, 9.0),
            ("behind", 40, false, 2.0),
        ];
        let mut sweep = Sweep {
            broker: String::new(),
            protocol: String::new(),
            workload: Options::default().resolve().unwrap(),
            machine: Machine::this(),
            p99_goal_ms: 0.0,
            points: points.map(point).into(),
        };
        for (goal, best) in [
            (0.5, None),
            (1.0, Some("slow")),
            (5.0, Some("first")),
            (9.0, Some("late")),
        ] {
            sweep.p99_goal_ms = goal;
            assert_eq!(sweep.best().map(|point| &*point.setting), best);
        }
    }
}
