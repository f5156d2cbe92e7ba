use std::time::Duration;

use ferrylog::{Delivery, Dispatcher, Message, Producer, Store, Subscription};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::open("data")?;
    let producer = Producer::new(&store);
    producer.send("orders", Message::new("paid").key("order-17").tag("payment"))?;

    let dispatcher = Dispatcher::new(&store);
    dispatcher.subscribe(Subscription::new("orders", "billing"), |delivery: &Delivery| {
        let event = str::from_utf8(delivery.body())?; // an error is retried with backoff
        println!("{:?} was {event}", delivery.key());
        Ok(())
    })?;
    dispatcher.wait_idle(Duration::from_secs(10))?;
    dispatcher.shutdown(Duration::from_secs(5))?;
    Ok(())
}
