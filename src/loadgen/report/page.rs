//! The report: one self-contained page for a run, for several runs overlaid, or for a sweep.

use anyhow::Result;
use minijinja::context;

use super::axis::Scale;
use super::chart::{Chart, Dot, Line, Stroke, render};
use super::results::{self, Named};
use super::settings;
use super::units::{count, figure, milliseconds};
use crate::loadgen::outcome::{Latency, Moment, Outcome};
use crate::loadgen::sweep::Sweep;

const TEMPLATE: &str = include_str!("page.html.jinja");
const MILLISECONDS: (&str, Scale) = ("milliseconds", Scale::Logarithmic);
const SECONDS: (&str, Scale) = ("seconds", Scale::Linear);

pub fn of_runs(runs: &[Named]) -> Result<String> {
    let each = |lines: fn(&Outcome) -> Vec<String>| -> Vec<String> {
        let of_run = |run: &Named| {
            let name = if runs.len() > 1 {
                format!("{}: ", run.name)
            } else {
                String::new()
            };
            lines(run.outcome)
                .into_iter()
                .map(move |line| format!("{name}{line}"))
        };
        runs.iter().flat_map(of_run).collect()
    };
    let (title, subtitle, tiles) = match runs {
        [run] => (
            run.name.clone(),
            results::headline(run.outcome),
            tiles(run.outcome),
        ),
        _ => {
            let names: Vec<_> = runs.iter().map(|run| &*run.name).collect();
            (
                format!("{} runs compared", runs.len()),
                names.join(" · "),
                Vec::new(),
            )
        }
    };
    let charts = [
        percentiles(runs),
        latency_over_time(runs, "End-to-end latency over time", |moment| {
            moment.end_to_end_ms
        }),
        latency_over_time(runs, "Produce latency over time", |moment| {
            moment.produce_ms
        }),
        throughput_over_time(runs),
    ];
    let charts = charts
        .iter()
        .filter(|chart| !chart.is_empty())
        .map(Chart::svg);
    let values = context! {
        title,
        subtitle,
        tiles,
        warnings => each(|outcome| outcome.warnings.clone()),
        remarks => each(results::remarks),
        tables => [results::throughput(runs), results::latency(runs)],
        charts => charts.collect::<Result<Vec<_>>>()?,
        settings => settings::of_runs(runs),
    };
    render(TEMPLATE, values)
}

pub fn of_sweep(sweep: &Sweep) -> Result<String> {
    let values = context! {
        title => format!("{}: batching sweep", sweep.workload.name),
        subtitle => results::sweep_verdict(sweep),
        tables => [results::sweep_rates(sweep)],
        charts => [trade_off(sweep).svg()?],
        details => results::sweep_points(sweep),
        settings => settings::of_sweep(sweep),
    };
    render(TEMPLATE, values)
}

pub fn trade_off(sweep: &Sweep) -> Chart {
    let mut lines: Vec<Line> = Vec::new();
    for point in sweep.points.iter().filter(|point| point.sustained) {
        let known = lines.iter().position(|line| line.name == point.setting);
        let index = known.unwrap_or(lines.len());
        if known.is_none() {
            let stroke = match (point.adaptive, index) {
                (true, _) => Stroke::Bold,
                (false, ..8) => Stroke::Solid,
                (false, _) => Stroke::Dashed,
            };
            lines.push(Line {
                name: point.setting.clone(),
                colour: index,
                stroke,
                points: vec![],
            });
        }
        let (x, y) = (point.rate as f64, point.p99_ms);
        lines[index].points.push(Dot {
            x,
            y,
            note: format!("{} at {}/s", milliseconds(y), count(x)),
        });
    }
    let kind = if sweep.workload.has_consumers() {
        "end-to-end"
    } else {
        "produce"
    };
    Chart {
        title: format!("p99 {kind} latency against throughput, while each setting keeps up"),
        x: ("records a second", Scale::Logarithmic),
        y: MILLISECONDS,
        lines,
    }
}

fn tiles(outcome: &Outcome) -> Vec<(String, String)> {
    let mut tiles = Vec::new();
    if let Some(flow) = outcome.produced.or(outcome.consumed) {
        tiles.push((
            count(flow.records_per_second),
            "records a second".to_owned(),
        ));
        tiles.push((
            figure(flow.bytes_per_second / 1e6),
            "MB a second".to_owned(),
        ));
    }
    if let Some(latency) = outcome.latency() {
        let kind = if outcome.end_to_end.is_some() {
            "end to end"
        } else {
            "produce"
        };
        let levels = [
            ("p50", latency.p50_ms),
            ("p99", latency.p99_ms),
            ("p99.9", latency.p999_ms),
        ];
        tiles.extend(levels.map(|(name, ms)| (milliseconds(ms), format!("{name} {kind}"))));
    }
    tiles
}

/// Lines for every run. Alone, a run's lines differ in colour; overlaid, the runs do.
fn lines(
    runs: &[Named],
    kinds: &[(&str, Stroke)],
    dots: impl Fn(&Outcome, usize) -> Vec<Dot>,
) -> Vec<Line> {
    let mut lines = Vec::new();
    for (rank, run) in runs.iter().enumerate() {
        for (index, &(kind, stroke)) in kinds.iter().enumerate() {
            let points = dots(run.outcome, index);
            lines.push(match runs.len() {
                1 => Line {
                    name: kind.to_owned(),
                    colour: index,
                    stroke,
                    points,
                },
                _ => Line {
                    name: format!("{}, {kind}", run.name),
                    colour: rank,
                    stroke,
                    points,
                },
            });
        }
    }
    lines
}

fn percentiles(runs: &[Named]) -> Chart {
    let dot = |&(x, y): &(f64, f64)| Dot {
        x,
        y,
        note: format!("{} at {x:.3}%", milliseconds(y)),
    };
    let curve = |latency: &Latency| latency.curve.iter().map(dot).collect();
    let kinds = [("end to end", Stroke::Solid), ("produce", Stroke::Dashed)];
    Chart {
        title: "Latency by percentile".to_owned(),
        x: ("percentile", Scale::Percentile),
        y: MILLISECONDS,
        lines: lines(runs, &kinds, |outcome, kind| {
            [&outcome.end_to_end, &outcome.produce][kind]
                .as_ref()
                .map_or_else(Vec::new, curve)
        }),
    }
}

fn latency_over_time(
    runs: &[Named],
    title: &str,
    spread: fn(&Moment) -> Option<[f64; 3]>,
) -> Chart {
    let kinds = [
        ("p50", Stroke::Dashed),
        ("p99", Stroke::Solid),
        ("max", Stroke::Dotted),
    ];
    let dots = |outcome: &Outcome, kind: usize| {
        over_time(outcome, |moment| {
            spread(moment).map(|ms| (ms[kind], milliseconds(ms[kind])))
        })
    };
    Chart {
        title: title.to_owned(),
        x: SECONDS,
        y: MILLISECONDS,
        lines: lines(runs, &kinds, dots),
    }
}

fn throughput_over_time(runs: &[Named]) -> Chart {
    let kinds = [("consumed", Stroke::Solid), ("produced", Stroke::Dashed)];
    let dots = |outcome: &Outcome, kind: usize| {
        over_time(outcome, |moment| {
            let rate = [moment.consumed_per_second, moment.produced_per_second][kind];
            // What trickles in after the window says nothing of throughput.
            let within = (moment.start_seconds + moment.end_seconds) / 2.0 < outcome.seconds;
            let flows = [outcome.consumed, outcome.produced][kind].is_some();
            (within && flows).then(|| (rate, format!("{}/s", count(rate))))
        })
    };
    Chart {
        title: "Throughput over time".to_owned(),
        x: SECONDS,
        y: ("records a second", Scale::Linear),
        lines: lines(runs, &kinds, dots),
    }
}

fn over_time(outcome: &Outcome, value: impl Fn(&Moment) -> Option<(f64, String)>) -> Vec<Dot> {
    let dot = |moment: &Moment| {
        let ((y, text), middle) = (
            value(moment)?,
            (moment.start_seconds + moment.end_seconds) / 2.0,
        );
        // The last acknowledgements come just after the window, and must not add a tick for it.
        let x = if middle < outcome.seconds * 1.02 {
            middle.min(outcome.seconds)
        } else {
            middle
        };
        Some(Dot {
            x,
            y,
            note: format!("{text} at {} s", figure(x)),
        })
    };
    outcome.timeline.iter().filter_map(dot).collect()
}
