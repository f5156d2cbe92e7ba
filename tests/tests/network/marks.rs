//! Batches with marks, as any caller may send them.

use ferrylog::Message;
use ferrylog_net::api::{Marks, Receipt, SendBatch};
use ferrylog_net::{Access, Code, Result};
use ferrylog_tests::TOPIC;

use crate::Served;

fn send(
    served: &Served,
    topic: &str,
    message: &Message<'static>,
    since: Option<&[u64]>,
) -> Result<Receipt> {
    let (mut batch, mut marks) = (SendBatch::new(vec![message.clone()]), Marks::default());
    (marks.first, marks.resent_since) = (1, since.map(Vec::from));
    batch.marks = Some(marks);
    served.client.send(topic, &batch).map(|receipts| receipts[0])
}

#[test]
fn another_message_with_the_same_mark_is_not_taken_for_the_one_in_doubt() {
    let served = Served::new();
    let messages = [Message::new("a"), Message::new("b"), Message::new("a").key("k")];
    for _ in 0..2 {
        let offsets =
            messages.each_ref().map(|one| send(&served, TOPIC, one, Some(&[0])).unwrap().offset.0);
        assert_eq!(offsets, [0, 1, 2]);
    }
}

#[test]
fn a_resend_needs_one_end_for_each_queue() {
    let (served, message) = (Served::new(), Message::new("a"));
    for ends in [&[][..], &[0, 0]] {
        assert_eq!(send(&served, TOPIC, &message, Some(ends)).unwrap_err().code(), Code::Invalid);
    }
    let created = send(&served, "new", &message, Some(&[0])).unwrap();
    assert_eq!(send(&served, "new", &message, Some(&[0])).unwrap(), created);
}

#[test]
fn a_resend_keeps_out_only_its_own_topics_first_attempt() {
    let (served, message) = (Served::new(), Message::new("a"));
    send(&served, TOPIC, &message, Some(&[0])).unwrap();
    send(&served, "other", &message, None).unwrap();
    assert_eq!(send(&served, TOPIC, &message, None).unwrap_err().code(), Code::Conflict);
}
