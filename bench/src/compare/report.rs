//! What a workload found, as lines of a table or as JSON.

use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    MessagesPerSecond,
    Seconds,
    Bytes,
    Cores,
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::MessagesPerSecond => "messages/s",
            Self::Seconds => "s",
            Self::Bytes => "bytes",
            Self::Cores => "cores",
        }
    }

    pub fn show(self, figure: f64) -> String {
        match self {
            Self::MessagesPerSecond if figure >= 1e5 => format!("{:.2} M/s", figure / 1e6),
            Self::MessagesPerSecond => format!("{:.2} k/s", figure / 1e3),
            Self::Seconds if figure >= 1e-3 => format!("{:.2} ms", figure * 1e3),
            Self::Seconds => format!("{:.2} µs", figure * 1e6),
            Self::Bytes if figure >= 1e6 => format!("{:.1} MiB", figure / f64::from(1 << 20)),
            Self::Bytes => format!("{:.1} KiB", figure / 1024.0),
            Self::Cores => format!("{:.3}% CPU", figure * 100.0),
        }
    }
}

/// A bound on the ratio of ferrylog's figure to the baseline's.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub type Named = (&'static str, f64);

pub struct Row {
    pub unit: Unit,
    pub ours: f64,
    pub baseline: Named,
    /// Further figures in the same unit, which the target is not about.
    pub others: Vec<Named>,
    pub is_against_peers: bool,
    target: Option<Target>,
    /// What else the target asks, in words, and whether it held.
    conditions: Vec<(String, bool)>,
}

impl Row {
    pub fn new(unit: Unit, ours: f64, baseline: Named) -> Self {
        let (others, conditions) = (Vec::new(), Vec::new());
        Self { unit, ours, baseline, others, is_against_peers: false, target: None, conditions }
    }

    pub fn rate(ours: f64, baseline: Named) -> Self {
        Self::new(Unit::MessagesPerSecond, ours, baseline)
    }

    /// The baseline is whichever peer was fastest.
    pub fn against_peers<const N: usize>(ours: f64, mut peers: [Named; N]) -> Self {
        peers.sort_by(|one, other| other.1.total_cmp(&one.1));
        Self { others: peers[1..].to_vec(), is_against_peers: true, ..Self::rate(ours, peers[0]) }
    }

    pub fn beside(mut self, name: &'static str, figure: f64) -> Self {
        self.others.push((name, figure));
        self
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// The target is `ratio`, or 0.8 of the bare loop where the machine allows no more than that.
    pub fn target_beside_bare_loop(self, ratio: f64, bare: f64) -> Self {
        let within_reach = (80.0 * bare / self.baseline.1).ceil() / 100.0;
        self.beside(crate::bare::NAME, bare).target(Target::AtLeast(ratio.min(within_reach)))
    }

    pub fn provided(mut self, holds: bool, finding: String) -> Self {
        self.conditions.push((finding, holds));
        self
    }

    pub fn note(self, note: &str) -> Self {
        self.provided(true, note.to_owned())
    }

    pub fn ratio(&self) -> f64 {
        self.ours / self.baseline.1
    }

    fn verdict(&self) -> Option<(String, bool)> {
        let (bound, is_within) = match self.target? {
            Target::AtLeast(ratio) => (format!(">= {ratio}"), self.ratio() >= ratio),
            Target::AtMost(ratio) => (format!("<= {ratio}"), self.ratio() <= ratio),
        };
        Some((bound, is_within && self.conditions.iter().all(|(_, holds)| *holds)))
    }

    pub fn text(&self, workload: &str) -> String {
        let verdict = self.verdict().map_or_else(String::new, |(bound, is_met)| {
            format!("{bound:<8}{}", if is_met { "met" } else { "MISSED" })
        });
        let show = |figure: f64| self.unit.show(figure);
        let ((name, theirs), ratio) = (self.baseline, format!("{:.2}", self.ratio()));
        let mut lines =
            vec![line([workload, &show(self.ours), name, &show(theirs), &ratio, &verdict])];
        for &(name, figure) in &self.others {
            lines.push(line(["", "", name, &show(figure), "", ""]));
        }
        for (finding, _) in &self.conditions {
            lines.push(line(["", "", finding, "", "", ""]));
        }
        lines.join("\n")
    }

    pub fn json(&self, workload: &str) -> String {
        let (target, is_met) = self.verdict().unzip();
        let others = self.others.iter().map(|&(name, figure)| (name.to_owned(), figure.into()));
        let notes: Vec<&String> = self.conditions.iter().map(|(finding, _)| finding).collect();
        let object = json!({
            "workload": workload,
            "ours": self.ours,
            "baseline": self.baseline.1,
            "baseline_name": self.baseline.0,
            "unit": self.unit.name(),
            "ratio": self.ratio(),
            "target": target,
            "met": is_met,
            "others": serde_json::Map::from_iter(others),
            "notes": notes,
        });
        object.to_string()
    }
}

pub fn heading() -> String {
    line(["workload", "ferrylog", "baseline", "", "ratio", "target"])
}

fn line([workload, ours, name, theirs, ratio, verdict]: [&str; 6]) -> String {
    let line = format!("{workload:<19}{ours:>12}   {name:<22}{theirs:>12}{ratio:>8}   {verdict}");
    line.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(row: &Row) -> serde_json::Value {
        serde_json::from_str(&row.json("work")).unwrap()
    }

    #[test]
    fn the_ratio_is_to_the_fastest_peer_and_never_to_the_bare_loop() {
        let row = Row::against_peers(6.0, [("slow", 1.0), ("fast", 2.0)]).beside("bare loop", 9.0);
        let object = parsed(&row);
        assert_eq!(object["baseline_name"], "fast");
        assert_eq!(object["ratio"], 3.0);
        assert_eq!(object["others"], json!({ "slow": 1.0, "bare loop": 9.0 }));
        assert!(object["met"].is_null());
    }

    #[test]
    fn a_slow_bare_loop_lowers_the_target_and_a_fast_one_does_not_raise_it() {
        let row = |bare| parsed(&Row::rate(2.0, ("peer", 2.0)).target_beside_bare_loop(1.3, bare));
        assert_eq!((&row(2.0)["target"], &row(2.0)["met"]), (&json!(">= 0.8"), &json!(true)));
        assert_eq!((&row(9.0)["target"], &row(9.0)["met"]), (&json!(">= 1.3"), &json!(false)));
    }

    #[test]
    fn a_target_is_met_only_within_its_bound_and_with_its_conditions() {
        let row = |target| Row::rate(6.0, ("peer", 2.0)).target(target);
        assert_eq!(parsed(&row(Target::AtLeast(3.0)))["met"], true);
        assert_eq!(parsed(&row(Target::AtLeast(3.1)))["met"], false);
        assert_eq!(parsed(&row(Target::AtMost(3.0)))["met"], true);
        assert_eq!(parsed(&row(Target::AtMost(2.9)))["met"], false);
        let failed = row(Target::AtLeast(3.0)).provided(false, "it wrote".into());
        assert!(failed.text("work").contains("MISSED"));
    }
}
