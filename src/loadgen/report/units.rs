//! Numbers as people read them.

/// Three significant digits, or all the digits before the point.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// A whole number, with commas between thousands.
pub fn count(value: f64) -> String {
    indicatif::HumanCount(value.round() as u64).to_string()
}

pub fn milliseconds(value: f64) -> String {
    format!("{} ms", figure(value))
}

/// In the largest unit that gives a whole number.
pub fn size(bytes: usize) -> String {
    let units = [
        (1 << 30, "GiB"),
        (1_000_000_000, "GB"),
        (1 << 20, "MiB"),
        (1_000_000, "MB"),
        (1 << 10, "KiB"),
        (1000, "kB"),
    ];
    match units
        .into_iter()
        .find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit))
    {
        Some((unit, name)) => format!("{} {name}", bytes / unit),
        None => format!("{} B", count(bytes as f64)),
    }
}

/// For an axis: 0.05, 20, 250k, 1.5M.
pub fn brief(value: f64) -> String {
    let (scaled, suffix) = match value {
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{suffix}", (scaled * 1e6).round() / 1e6)
}
