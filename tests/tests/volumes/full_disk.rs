//! A store on a volume that someone else fills.

use ferrylog::{Error, Message, Producer, Store};
use ferrylog_tests::{TOPIC, texts};

use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

on_each_file_system!(a_send_is_refused_until_there_is_space_again);

fn a_send_is_refused_until_there_is_space_again(kind: FileSystem) {
    let volume = Volume::smallest(kind);
    volume.leave_free(2 * MIB);
    assert!(volume.available().abs_diff(2 * MIB) < MIB / 4, "{} are free", volume.available());
    let store = Store::open(volume.path()).unwrap();
    let producer = Producer::new(&store);
    producer.send(TOPIC, Message::new("first")).unwrap();
    // More than the store can have set aside.
    let large = "x".repeat(MIB as usize);

    volume.fill();
    let error = producer.send(TOPIC, Message::new(&*large)).unwrap_err();
    assert!(matches!(error, Error::DiskFull { .. }), "{error}");

    volume.unfill();
    producer.send(TOPIC, Message::new(&*large)).unwrap();
    assert!(texts(&store.topic(TOPIC).unwrap().queues()[0]) == ["first", &large]);
    store.close().unwrap();
}
