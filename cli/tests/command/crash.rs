//! A log of package changes goes through consumers that fail and are killed.

use std::collections::BTreeMap;

use rustix::process::Signal;

use crate::Shell;

const LINES: usize = 600;
const KILLS: usize = 5;
const CONSUME: &str = "consume s t --group g --drain --workers 8 --backoff 1ms --timeout 2m \
    --exec [ $(( (FERRYLOG_OFFSET + 3 * FERRYLOG_ATTEMPT) % 10 )) != 0 ] && echo \"$(cat)\"";

fn by_package<'a>(lines: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut packages: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in lines {
        packages.entry(line.split(' ').next().unwrap()).or_default().push(line);
    }
    packages
}

#[test]
fn every_line_is_handled_in_order_and_only_those_in_flight_repeat() {
    let log: String =
        (0..LINES).map(|number| format!("lib{} change {number}\n", fastrand::u8(..40))).collect();
    let shell = Shell::with(r"--queues 4 --key-regex ^\S+", &log);

    let (mut handled, mut in_flight): (Vec<String>, u64) = (Vec::new(), 0);
    for _ in 0..KILLS {
        let mut consumer = shell.start(CONSUME);
        handled.extend(
            std::iter::from_fn(|| consumer.line()).take(fastrand::usize(1..LINES / KILLS / 2)),
        );
        consumer.signal(Signal::KILL);
        handled.extend(std::iter::from_fn(|| consumer.line()));
        in_flight += shell.counts()[1];
    }
    handled.extend(shell.run(CONSUME).succeeds().lines().map(String::from));

    let mut packages = by_package(handled.iter().map(String::as_str));
    packages.values_mut().for_each(Vec::dedup);
    assert_eq!(packages, by_package(log.lines()));
    assert!((handled.len() - LINES) as u64 <= in_flight);
    assert_eq!(shell.counts(), [0; 4]);
    assert_eq!(shell.run("consume s t --group second --drain").succeeds(), log);
}
