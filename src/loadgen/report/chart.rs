//! Line charts as SVG that needs no script, font or style sheet from outside.

use anyhow::Result;
use minijinja::{Value, context};

use super::axis::{Axis, Scale};

const WIDTH: f64 = 900.0;
const PLOT: Frame = Frame {
    left: 64.0,
    right: WIDTH - 36.0,
    top: 58.0,
    bottom: 318.0,
};
const LEGEND_TOP: f64 = PLOT.bottom + 66.0;
const LEGEND_ROW: f64 = 20.0;
const LEGEND_CHARS_MAX: usize = 100;
/// Okabe and Ito's colours, which colour-blind readers can tell apart, with a darker yellow.
const COLOURS: [&str; 8] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8a7f00", "#555555",
];

#[derive(serde::Serialize)]
struct Frame {
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
}

pub struct Chart {
    pub title: String,
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub stroke: Stroke,
    pub points: Vec<Dot>,
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stroke {
    Bold,
    Solid,
    Dashed,
    Dotted,
}

pub struct Dot {
    pub x: f64,
    pub y: f64,
    /// Shown when the pointer is over it.
    pub note: String,
}

impl Chart {
    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(|line| line.points.is_empty())
    }

    pub fn svg(&self) -> Result<String> {
        let dots = || self.lines.iter().flat_map(|line| &line.points);
        let x_axis = Axis::covering(self.x.1, dots().map(|dot| dot.x));
        let y_axis = Axis::covering(self.y.1, dots().map(|dot| dot.y));
        let x = |value| round(PLOT.left + x_axis.place(value) * (PLOT.right - PLOT.left));
        let y = |value| round(PLOT.bottom - y_axis.place(value) * (PLOT.bottom - PLOT.top));
        let ticks = |axis: &Axis, place: &dyn Fn(f64) -> f64| -> Value {
            axis.ticks
                .iter()
                .map(|&tick| context! { at => place(tick), label => axis.label(tick) })
                .collect()
        };

        let mut legend = (PLOT.left, LEGEND_TOP);
        let mut lines = Vec::new();
        for line in self.lines.iter().filter(|line| !line.points.is_empty()) {
            let name: String = line.name.chars().take(LEGEND_CHARS_MAX).collect();
            let width = 52.0 + 6.8 * name.chars().count() as f64;
            if legend.0 > PLOT.left && legend.0 + width > WIDTH {
                legend = (PLOT.left, legend.1 + LEGEND_ROW);
            }
            let dot = |dot: &Dot| context! { x => x(dot.x), y => y(dot.y), note => dot.note };
            lines.push(context! {
                name,
                colour => COLOURS[line.colour % COLOURS.len()],
                stroke => line.stroke,
                dots => line.points.iter().map(dot).collect::<Value>(),
                legend => context! { x => round(legend.0), y => legend.1 },
            });
            legend.0 += width;
        }
        let values = context! {
            title => self.title,
            width => WIDTH,
            height => legend.1 + LEGEND_ROW,
            plot => PLOT,
            x => context! { name => self.x.0, ticks => ticks(&x_axis, &x) },
            y => context! { name => self.y.0, ticks => ticks(&y_axis, &y) },
            lines,
        };
        render(include_str!("chart.svg.jinja"), values)
    }
}

/// Fills in a template, escaping every value that is not marked safe.
pub fn render(template: &str, values: Value) -> Result<String> {
    let mut environment = minijinja::Environment::new();
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    Ok(environment.render_named_str("template.html", template, values)?)
}

fn round(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
