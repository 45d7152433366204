//! Finds the highest rate that a broker sustains, by short open-loop trials.

use anyhow::{Result, ensure};

use super::outcome::Outcome;
use super::report::count;
use super::run::Bench;
use super::values::{Rate, Span};
use super::workload::Workload;

const TRIAL: Span = Span::seconds(3);
const TRIAL_WARMUP: Span = Span::seconds(1);
const TRIALS_MAX: usize = 8;
/// The search ends when a rate this much above a sustained one was not sustained.
const PRECISION: f64 = 1.06;
/// A long run meets checkpoints and pauses that trials miss, and is then repeated more slowly.
const RUNS_MAX: usize = 3;
const RETREAT: f64 = 0.9;

impl Bench {
    pub(super) async fn search(&mut self, workload: &Workload) -> Result<Outcome> {
        let mut bracket = Bracket::new(self.flat_out_rate(workload).await?);
        for _ in 0..TRIALS_MAX {
            let Some(rate) = bracket.next() else { break };
            let name = format!("trying {}/s", count(rate));
            let outcome = self
                .run_once(&trial(workload, name, Rate::near(rate)))
                .await?;
            bracket.learn(rate, outcome.sustained == Some(true));
        }
        ensure!(
            bracket.sustained > 0.0,
            "no rate was sustained, down to {}/s",
            count(bracket.failed)
        );
        let mut run = Workload {
            rate: Rate::near(bracket.sustained),
            ..workload.clone()
        };
        for _ in 1..RUNS_MAX {
            let outcome = self.run_once(&run).await?;
            if outcome.sustained == Some(true) {
                return Ok(outcome);
            }
            run.rate = Rate::near(RETREAT * arrival_rate(&outcome));
        }
        self.run_once(&run).await
    }

    /// What a short run with no schedule achieves, in records a second.
    pub(super) async fn flat_out_rate(&mut self, workload: &Workload) -> Result<f64> {
        let outcome = self
            .run_once(&trial(workload, "flat out".to_owned(), Rate::Max))
            .await?;
        Ok(arrival_rate(&outcome).max(1.0))
    }
}

fn trial(workload: &Workload, name: String, rate: Rate) -> Workload {
    Workload {
        name,
        rate,
        duration: Span(workload.duration.0.min(TRIAL.0)),
        warmup: Span(workload.warmup.0.min(TRIAL_WARMUP.0)),
        total_bytes: None,
        // A generated topic would be of no use to keep, and a named one must stay if asked to.
        keep_topics: workload.keep_topics && workload.topic.is_some(),
        ..workload.clone()
    }
}

/// The rate at which records got all the way to the slower of producers and subscriptions.
fn arrival_rate(outcome: &Outcome) -> f64 {
    let produced = outcome.produced.map_or(0.0, |flow| flow.records_per_second);
    let subscriptions = outcome.workload.subscriptions as f64;
    outcome.consumed.map_or(produced, |flow| {
        produced.min(flow.records_per_second / subscriptions)
    })
}

/// The top rate lies from `sustained` up to `failed`.
struct Bracket {
    guess: f64,
    sustained: f64,
    failed: f64,
}

impl Bracket {
    fn new(guess: f64) -> Self {
        Self {
            guess,
            sustained: 0.0,
            failed: f64::INFINITY,
        }
    }

    fn next(&self) -> Option<f64> {
        match (self.sustained > 0.0, self.failed.is_finite()) {
            (false, false) => Some(self.guess),
            // The steps widen with the distance from the guess.
            (true, false) => Some(self.sustained * (self.sustained / self.guess).clamp(1.25, 2.0)),
            (false, true) => Some(self.failed / (self.guess / self.failed).clamp(1.25, 4.0)),
            (true, true) if self.failed <= self.sustained * PRECISION => None,
            (true, true) => Some((self.sustained * self.failed).sqrt()),
        }
    }

    fn learn(&mut self, rate: f64, sustained: bool) {
        *if sustained {
            &mut self.sustained
        } else {
            &mut self.failed
        } = rate;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trials_close_in_on_the_top_rate_from_a_guess_on_either_side() {
        for top in [410.0, 700.0, 999.0, 1000.0, 1300.0, 2400.0] {
            let mut bracket = Bracket::new(1000.0);
            for _ in 0..TRIALS_MAX {
                let Some(rate) = bracket.next() else { break };
                bracket.learn(rate, rate <= top);
            }
            assert!(
                (top / PRECISION..=top).contains(&bracket.sustained),
                "{top}"
            );
        }
    }
}
