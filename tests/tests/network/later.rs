//! Talking to a broker of a later release.

use ferrylog_net::api::{Fate, Live, Loss, LossCause, Next, TopicInfo};
use serde_json::{from_value, json};

#[test]
fn a_setting_or_a_value_that_is_unknown_spoils_no_other() {
    let settings = json!({"rate": 2, "newer": 1, "on_dead": "park"});
    let live: Live = from_value(json!({"settings": settings})).unwrap();
    assert_eq!((live.settings.rate, live.settings.on_dead), (Some(2.0), None));

    let topic = json!({"name": "t", "queues": 8192, "when_full": "spill", "newer": 1});
    assert_eq!(from_value::<TopicInfo>(topic).unwrap().options.get_queues(), 8192);
}

#[test]
fn an_unknown_outcome_is_not_taken_for_a_known_one() {
    let loss = json!({"queue": 0, "first": 1, "end": 3, "messages": 2, "cause": "expired"});
    assert_eq!(from_value::<Loss>(loss).unwrap().cause, LossCause::Unknown);
    let fate = json!({"lease": "0".repeat(32), "next": "parked", "holds": false});
    assert_eq!(from_value::<Fate>(fate).unwrap().next, Next::Unknown);
}
