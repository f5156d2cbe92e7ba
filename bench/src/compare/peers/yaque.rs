//! yaque: one `write` for each send, and no checksum of the body. It never syncs.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Result, anyhow, ensure};
use ferrylog_bench::{scratch_dir, timed};
use yaque::{Receiver, Sender, SenderBuilder};

use super::SEGMENT_BYTES;

const HEADER_BYTES: u64 = 4;

pub fn append(messages: u64, body: &[u8]) -> Result<Duration> {
    time_sends(messages, body, |sender| {
        (0..messages)
            .try_for_each(|_| sender.try_send(black_box(body)).map_err(|error| anyhow!("{error}")))
    })
}

pub fn append_batches(batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
    time_sends(batches * size as u64, body, |sender| {
        (0..batches).try_for_each(|_| send_batch(sender, size, body))
    })
}

/// yaque keeps one cursor, saved every 250 messages by default, where ferrylog keeps each message's status.
pub fn receive(messages: u64, body: &[u8]) -> Result<Duration> {
    let dir = scratch_dir()?;
    send_batch(&mut open(dir.path())?, messages.try_into()?, body)?;
    let mut receiver = Receiver::open(dir.path())?;
    timed(|| {
        for _ in 0..messages {
            let message = receiver.try_recv().map_err(|_| anyhow!("yaque lost messages"))?;
            black_box(&*message);
            message.commit()?;
        }
        Ok(receiver.save()?)
    })
}

fn open(dir: &Path) -> Result<Sender> {
    Ok(SenderBuilder::new().segment_size(SEGMENT_BYTES as u64).open(dir)?)
}

fn send_batch(sender: &mut Sender, size: usize, body: &[u8]) -> Result<()> {
    sender.try_send_batch(iter::repeat_n(black_box(body), size)).map_err(|error| anyhow!("{error}"))
}

fn time_sends(
    messages: u64,
    body: &[u8],
    sends: impl FnOnce(&mut Sender) -> Result<()>,
) -> Result<Duration> {
    let dir = scratch_dir()?;
    let mut sender = open(dir.path())?;
    let elapsed = timed(|| sends(&mut sender))?;
    let lengths = fs::read_dir(dir.path())?.map(|entry| Ok(entry?.metadata()?.len()));
    let written = lengths.sum::<Result<u64>>()?;
    ensure!(written >= messages * (HEADER_BYTES + body.len() as u64), "yaque lost messages");
    Ok(elapsed)
}
