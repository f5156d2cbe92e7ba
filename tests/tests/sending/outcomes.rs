//! Errors tell "not stored" from "outcome unknown".

use std::io::ErrorKind;

use ferrylog::Error;
use ferrylog::broker::Broker;
use ferrylog_simulation::{Call, Fault};
use ferrylog_tests::staged::{Act, unreachable_peer};
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, unsynced};

use crate::form::Form;
use crate::remote::Remote;
use crate::rig::Rig;
use crate::{assert_fails, assert_holds_nothing, is_unknown, message, options, sized, synced};

fn refusal() -> Act {
    Act::Refuse(unreachable_peer())
}

#[test]
fn a_send_that_is_refused_at_every_attempt_gives_the_reason_and_is_not_stored() {
    for form in Form::ALL {
        let remote = Remote::new();
        remote.broker.then(refusal()).then(refusal()).then(refusal());
        assert_fails!(form.send(&remote.producer, message("m")), Error::Unavailable { .. }, form);
        assert_eq!(remote.broker.calls(), 3);
        assert_eq!(remote.stored(), [""; 0]);
    }
}

#[test]
fn one_lost_reply_leaves_the_outcome_unknown_whatever_the_later_attempts_say() {
    let too_large = Act::Refuse(Error::TooLarge { what: "body", bytes: 2, limit: 1 });
    for later in [vec![refusal(), refusal()], vec![too_large]] {
        let remote = Remote::new();
        later.into_iter().fold(remote.broker.then(Act::LoseReply), |broker, act| broker.then(act));
        assert_fails!(remote.producer.send(TOPIC, message("m")), Error::OutcomeUnknown { .. });
        assert_eq!(remote.stored(), ["m"]);
    }
}

#[test]
fn a_broker_that_panics_leaves_the_outcome_unknown_and_the_producer_working() {
    let remote = Remote::scripted(options().retries(0), |call, broker, request| {
        let answers = broker.send(request);
        assert!(call > 1, "a bug in the broker");
        answers
    });
    assert_fails!(remote.producer.send(TOPIC, message("m")), Error::OutcomeUnknown { .. });
    assert_eq!(remote.stored(), ["m"]);
}

#[test]
fn answers_that_do_not_match_the_request_leave_the_outcome_unknown() {
    let remote = Remote::scripted(options().retries(0), |call, broker, request| {
        let answers = broker.send(request)?;
        Ok(match call {
            1 => Vec::new(),
            2 => vec![Ok(Vec::new())],
            _ => [answers.clone(), answers].concat(),
        })
    });
    for call in 1..=3 {
        let sent = remote.producer.send(TOPIC, message("m"));
        assert_fails!(sent, Error::OutcomeUnknown { .. }, call);
    }
}

#[test]
fn a_failed_sync_leaves_its_send_unknown_and_keeps_later_ones_out() {
    for form in Form::Deferred.all_but() {
        let rig = Rig::new(synced());
        rig.disk.fail_once(Call::Sync, 0, ErrorKind::Other);
        assert_fails!(form.send(&rig.producer, message("m")), Error::OutcomeUnknown { .. }, form);
        assert_fails!(form.send(&rig.producer, message("later")), Error::SyncFailed { .. }, form);
        rig.disk.kill();
        assert_eq!(rig.recovered(), ["m"]);
    }
}

#[test]
fn a_full_disk_stores_nothing_and_takes_sends_again_when_it_has_room() {
    for form in Form::ALL {
        let rig = Rig::new(unsynced());
        rig.disk.set_capacity(rig.disk.used());
        let sent = form.send(&rig.producer, sized("refused", SMALL_SEGMENT));
        assert_fails!(sent, Error::DiskFull { .. }, form);
        rig.disk.set_capacity(1 << 30);
        form.send(&rig.producer, sized("taken", SMALL_SEGMENT)).unwrap();
        assert_eq!(rig.stored(), ["taken"]);
    }
}

#[test]
fn whichever_disk_call_fails_the_result_tells_the_truth() {
    let cases = Form::ALL.into_iter().flat_map(|form| [(form, 100), (form, SMALL_SEGMENT)]);
    for (form, bytes) in cases {
        let send = |rig: &Rig| form.send(&rig.producer, sized("m", bytes));
        let steps = Rig::new(synced()).steps(|rig| assert!(send(rig).is_ok()));
        for (step, fault) in steps.flat_map(|step| [(step, Fault::Once), (step, Fault::ForGood)]) {
            let rig = Rig::new(synced());
            rig.disk.fail_at(rig.disk.operations() + step, fault);
            let result = send(&rig);
            assert_holds_nothing(&rig.producer);
            rig.disk.kill();
            let copies = rig.recovered().len();
            assert!(
                is_unknown(&result) || copies == usize::from(result.is_ok()),
                "{copies} after {result:?} from {form:?}, with {fault:?} at step {step}"
            );
        }
    }
}
