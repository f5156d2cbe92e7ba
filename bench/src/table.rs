//! The rows in which every workload reports.

/// Prints the heading.
pub fn heading() {
    println!("{:<20}{:>16}  {:<12}{:>16}{:>8}", "workload", "ferrylog", "baseline", "", "ratio");
}

/// Prints a workload's figure, beside a named baseline's if it has one. `show` adds the unit.
pub fn row(workload: &str, ours: f64, baseline: Option<(&str, f64)>, show: impl Fn(f64) -> String) {
    let beside = baseline
        .map(|(name, theirs)| format!("  {name:<12}{:>16}{:>7.2}x", show(theirs), ours / theirs));
    println!("{workload:<20}{:>16}{}", show(ours), beside.unwrap_or_default());
}

/// The middle one of an odd number of figures.
pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
