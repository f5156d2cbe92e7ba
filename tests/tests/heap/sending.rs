//! Senders that go on while their broker is frozen.

use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Brokers, Error, Message, Producer, ProducerOptions};
use ferrylog_tests::staged::Staged;
use ferrylog_tests::{PATIENCE, TOPIC};

use crate::allocator::Heap;

const BUFFER_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(3600);
/// The frozen call keeps one message more, and a thread or two may be started.
const MAX_GROWTH_BYTES: usize = BUFFER_BYTES + (128 << 10);

#[test]
fn the_heap_stays_within_the_buffer_however_much_is_sent_and_times_out() {
    let heap = Heap::take_over();
    for body_bytes in [0, 1000, 30_000] {
        let (clock, body) = (ManualClock::new(), vec![0; body_bytes]);
        let broker = Staged::new(&clock);
        let options = ProducerOptions::new().buffer_bytes(BUFFER_BYTES).timeout(TIMEOUT);
        let brokers = Brokers::new().with("frozen", broker.clone()).unwrap();
        let producer = Producer::with_name_server(brokers, options.clock(clock.clone()));
        let message = || Message::new(&body[..]).key("order-17");
        producer.send(TOPIC, message()).unwrap();
        broker.set_frozen(true);
        drop(producer.send_async(TOPIC, message()));
        broker.await_calls(2);

        let growth = heap.peak_growth_bytes(|| {
            for _ in 0..5 {
                let first = producer.send_async(TOPIC, message());
                for _ in 0..2000 {
                    drop(producer.try_send(TOPIC, message()));
                    drop(producer.send_async(TOPIC, message()));
                }
                clock.advance(TIMEOUT);
                // The timer's thread frees the messages before it answers for them.
                first.wait().unwrap_err();
                assert!(matches!(producer.wait_idle(PATIENCE), Err(Error::DroppedSends { .. })));
            }
        });
        broker.set_frozen(false);
        assert!(
            (BUFFER_BYTES / 4..MAX_GROWTH_BYTES).contains(&growth),
            "bodies of {body_bytes} bytes grew the heap by {growth}"
        );
    }
}
