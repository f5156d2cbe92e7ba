//! Clients that others wrote. `.ci/run` installs them, and runs these tests.

use std::collections::BTreeSet;

use ferrylog_tests::loopback::Peer;
use regex::Regex;
use serde_json::json;

use crate::broker::Broker;
use crate::{Outcome, Shell};

const MANUAL: &str = include_str!("../../../docs/broker.md");
const VERIFY: &str = r#"
import json, sys
from standardwebhooks import Webhook, WebhookVerificationError

for request in json.load(open("requests")):
    try:
        Webhook(sys.argv[1]).verify(request["body"], request["headers"])
        print(request["headers"]["webhook-id"])
    except WebhookVerificationError:
        print("refused")
"#;

/// Its store has a dead letter, and a message that waits.
fn busy_broker(shell: &Shell) -> Broker {
    shell.feed("send s orders --queues 2", "one\ntwo\n").succeeds();
    shell.run("consume s orders --group billing --limit 1 --exec exit 65").succeeds();
    shell.serve("")
}

#[test]
#[ignore = "needs curl and jq"]
fn the_manuals_walk_through_gives_what_it_shows() {
    let shell = Shell::new();
    let broker = shell.serve("");
    let blocks = MANUAL.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let (commands, output): (Vec<&str>, Vec<&str>) =
        blocks.flat_map(str::lines).partition(|line| line.starts_with("$ "));
    let script: String = commands.iter().map(|line| format!("{}; echo\n", &line[2..])).collect();
    let script = script.replace("http://127.0.0.1:7677", &broker.url);
    let outcome = Outcome::of(shell.script(&script).env("no_proxy", "*"));

    let printed = Vec::from_iter(outcome.succeeds().lines().filter(|line| !line.is_empty()));
    for (printed, shown) in printed.iter().zip(&output) {
        let pattern = Regex::new(&format!("^{}$", regex::escape(shown).replace('…', ".*")));
        assert!(pattern.unwrap().is_match(printed), "{printed}\nis not\n{shown}");
    }
    assert!(printed.len() == output.len() && output.len() >= 10, "{printed:#?}");
}

#[test]
#[ignore = "needs Python with standardwebhooks"]
fn the_standard_webhooks_package_verifies_the_signatures() {
    let [old, new, other] = ["whsec_b2xkIHNlY3JldA==", "whsec_bmV3IHNlY3JldA==", "whsec_b3RoZXI="];
    let shell = Shell::with("", "{\"total\": 17}\n\"grüße\"\n");
    let peer = Peer::answering(|_| "200 OK".into());
    let consume = format!("consume s t --group g --drain --order queue --webhook {}", peer.url);
    let secrets = format!("{old} {new}");
    Outcome::of(shell.command(&consume).env("FERRYLOG_WEBHOOK_SECRET", secrets)).succeeds();

    let posted = peer.requests.drain();
    let mut requests = Vec::from_iter(
        posted.iter().map(|one| json!({"headers": one.headers, "body": one.text()})),
    );
    requests.push(json!({"headers": posted[0].headers, "body": "{\"total\": 18}"}));
    shell.write("requests", json!(requests).to_string());
    shell.write("verify.py", VERIFY);
    let verdicts = |secret| Outcome::of(&mut shell.script(&format!("python verify.py {secret}")));
    let stored = shell.run("read s t --format json").json();
    let ids = stored.iter().map(|message| message["id"].as_str().unwrap());
    let expected = Vec::from_iter(ids.chain(["refused"]));
    assert_eq!(verdicts(old).rows(), expected);
    assert_eq!(verdicts(new).rows(), expected);
    assert_eq!(verdicts(other).rows(), ["refused"; 3]);
}

#[test]
#[ignore = "needs Schemathesis"]
fn schemathesis_finds_no_server_error_and_no_reply_that_the_description_lacks() {
    let shell = Shell::new();
    let broker = busy_broker(&shell);
    // A long poll would be a timeout to it.
    shell.write(
        "short_waits.py",
        "import schemathesis\n\
         @schemathesis.hook\n\
         def before_call(context, case, kwargs):\n  \
           for part in (case.body, case.query):\n    \
             if isinstance(part, dict) and str(part.get('wait_ms')).replace('.', '').isdigit():\n      \
               part['wait_ms'] = 5\n",
    );
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,\
        response_schema_conformance";
    let run = format!("schemathesis run {}/openapi.json -c {checks} -n 50", broker.url);
    let environment = [("SCHEMATHESIS_HOOKS", "short_waits.py"), ("no_proxy", "*")];
    let outcome = Outcome::of(shell.script(&run).envs(environment));
    assert_eq!(outcome.status, 0, "{}{}", String::from_utf8_lossy(&outcome.out), outcome.errors);
    broker.stop();
    shell.run("verify s").succeeds();
}

#[test]
#[ignore = "needs curl and promtool"]
fn promtool_accepts_the_metrics_and_the_manual_lists_them() {
    let shell = Shell::new();
    let broker = busy_broker(&shell);
    let url = &broker.url;
    let script = format!(
        "curl -so /dev/null {url}/%22; curl -sf {url}/metrics -o m; promtool check metrics < m; cat m"
    );
    let outcome = Outcome::of(shell.script(&script).env("no_proxy", "*"));
    let metrics = outcome.succeeds();
    assert!(
        metrics.contains(r#"ferrylog_group_dead{group="billing",topic="orders"} 1"#),
        "{metrics}"
    );
    let name = Regex::new(r"ferrylog_(topic|group|http)_\w+").unwrap();
    let names = |text| BTreeSet::from_iter(name.find_iter(text).map(|name| name.as_str()));
    assert_eq!(names(metrics), names(MANUAL));
}
