//! Reads a stream's changes back from the spill table, a few parts at a time.

use qrep_common::Result;
use qrep_common::change::Change;
use qrep_common::position::MessageId;
use qrep_common::wire::Changes;
use qrep_engines::target::Writer;

use crate::rehearsal::Stream;

/// The target stands idle between batches.
const BATCH_BYTES: usize = 6 << 20;

pub struct SpillReader {
    pub stream: Stream,
    /// How many bytes of the stream have been read.
    pub bytes: u64,
    last_number: u64,
    parts_at_a_time: u32,
    /// Parts are cut anywhere, so it may end inside a change.
    buffer: Vec<u8>,
    used: usize,
}

impl SpillReader {
    pub fn new(stream: Stream) -> Self {
        Self { stream, bytes: 0, last_number: 0, parts_at_a_time: 1, buffer: Vec::new(), used: 0 }
    }

    /// The next whole changes, or `None` if there are no more parts up to message `up_to`.
    pub async fn next(&mut self, writer: &mut dyn Writer, up_to: Option<MessageId>) -> Result<Option<Vec<Change<'_>>>> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        let (run, id) = self.stream;
        let mut parts = writer.parts(id, MessageId { run, number: self.last_number }, self.parts_at_a_time).await?;
        parts.retain(|part| up_to.is_none_or(|up_to| part.head.id <= up_to));
        let Some(last) = parts.last() else { return Ok(None) };
        self.last_number = last.head.id.number;
        self.parts_at_a_time = (BATCH_BYTES / parts[0].payload_len().max(1)).clamp(1, 1000) as u32;
        for part in parts {
            self.bytes += part.payload_len() as u64;
            self.buffer.extend_from_slice(&part.payload()?);
        }
        let mut rest = Changes(&self.buffer);
        let changes = rest.by_ref().collect();
        self.used = self.buffer.len() - rest.0.len();
        Ok(Some(changes))
    }

    pub fn expect_end(&self) -> Result<()> {
        Changes(&self.buffer[self.used..]).expect_end()
    }
}
