//! Presents what was measured: a summary for the terminal, a page, and files for other tools.

mod axis;
mod chart;
mod histogram_files;
mod page;
mod results;
mod settings;
mod table;
mod units;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use self::results::Named;
use super::outcome::Outcome;
use super::sweep::Sweep;
pub(super) use units::{count, milliseconds, size};

/// The summary of a run, as lines of text.
pub fn summary(outcome: &Outcome) -> String {
    let runs = Named::alone(outcome);
    let mut parts = vec![
        format!(
            "{}: {}\n",
            outcome.workload.name,
            results::headline(outcome)
        ),
        results::throughput(&runs).text(),
        results::latency(&runs).text(),
        results::remarks(outcome).join("\n") + "\n",
    ];
    parts.extend(
        outcome
            .warnings
            .iter()
            .map(|warning| format!("warning: {warning}\n")),
    );
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn sweep_summary(sweep: &Sweep) -> String {
    let (points, rates) = (results::sweep_points(sweep), results::sweep_rates(sweep));
    format!(
        "{}\n{}\n{}\n",
        points.text(),
        rates.text(),
        results::sweep_verdict(sweep)
    )
}

/// Writes a run's files into an existing directory.
pub fn save(outcome: &Outcome, directory: &Path) -> Result<()> {
    write(
        &directory.join("result.json"),
        serde_json::to_vec_pretty(outcome)?,
    )?;
    for (name, flow) in histogram_files::FLOWS {
        let percentiles = histogram_files::percentiles(outcome, flow);
        write(&directory.join(format!("{name}.hgrm")), percentiles)?;
        write(
            &directory.join(format!("{name}.hlog")),
            histogram_files::log(outcome, flow)?,
        )?;
    }
    let runs = Named::alone(outcome);
    write(&directory.join("report.html"), page::of_runs(&runs)?)
}

pub fn save_sweep(sweep: &Sweep, directory: &Path) -> Result<()> {
    write(
        &directory.join("sweep.json"),
        serde_json::to_vec_pretty(sweep)?,
    )?;
    write(
        &directory.join("trade-off.svg"),
        page::trade_off(sweep).svg()?,
    )?;
    write(&directory.join("report.html"), page::of_sweep(sweep)?)
}

/// Writes one page for several saved runs, each given by its directory or its `result.json`.
pub fn overlay(runs: &[impl AsRef<Path>], page: &Path) -> Result<()> {
    let outcomes = runs
        .iter()
        .map(|run| load(run.as_ref()))
        .collect::<Result<Vec<_>>>()?;
    let named = runs.iter().zip(&outcomes).map(|(path, outcome)| {
        let name = &outcome.workload.name;
        let unique = outcomes
            .iter()
            .filter(|other| other.workload.name == *name)
            .count()
            == 1;
        let name = if unique {
            name.clone()
        } else {
            path.as_ref().display().to_string()
        };
        Named { name, outcome }
    });
    write(page, page::of_runs(&named.collect::<Vec<_>>())?)
}

fn load(run: &Path) -> Result<Outcome> {
    let file = if run.is_dir() {
        run.join("result.json")
    } else {
        run.to_owned()
    };
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&file)?)?);
    read().with_context(|| format!("{} is no result of `leat bench --out`", file.display()))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
