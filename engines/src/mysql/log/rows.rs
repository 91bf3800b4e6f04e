//! Turns a row event into changes, and adds the cascades that the log leaves out.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use qrep_common::cascade::Action;
use qrep_common::change::{Op, Scope};
use qrep_common::definition::START_OVER;
use qrep_common::row::{Cell, Row};
use qrep_common::{Kind, Result};

use super::cursor::{Bits, Cursor, malformed};
use super::events::Rows;
use super::json::Json;
use super::tables::{Cascade, Mapped};
use super::values;
use crate::control::capture::read_signal;
use crate::mysql::types::Type;
use crate::source::{Event, RowChange, TransactionId};

const ROW_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
enum Slot {
    Null,
    Absent,
    /// Where it is in the image's text, and where in the event.
    Value(Range<usize>, Range<usize>),
}

/// One image of a row, with its columns in the order of the log.
#[derive(Default)]
struct Image {
    text: Vec<u8>,
    slots: Vec<Slot>,
}

impl Image {
    fn cell(&self, at: usize) -> Cell<'_> {
        match self.slots.get(at) {
            Some(Slot::Null) => Cell::Null,
            Some(Slot::Value(text, _)) => Cell::Value(&self.text[text.clone()]),
            Some(Slot::Absent) | None => Cell::Absent,
        }
    }

    fn clear(&mut self) {
        self.slots.clear();
        self.text.clear();
        self.text.shrink_to(ROW_BUFFER_BYTES);
    }

    /// `before` is given for an image that may hold differences in place of JSON values.
    fn read(
        &mut self,
        table: &Mapped,
        rows: &Rows<'_>,
        input: &mut Cursor<'_>,
        present: Bits<'_>,
        before: Option<&Image>,
    ) -> Result<()> {
        let (columns, mut partial) = (&table.columns, Bits::default());
        if before.is_some() && input.packed()? & 1 == 1 {
            partial = input.bits(columns.iter().filter(|column| column.kind == Some(Type::Json)).count())?;
        }
        let nulls = input.bits((0..columns.len()).filter(|&at| present.get(at)).count())?;
        let (mut sent, mut documents) = (0, 0);
        for (at, column) in columns.iter().enumerate() {
            let is_document = column.kind == Some(Type::Json);
            let (is_partial, start, left) = (is_document && partial.get(documents), self.text.len(), input.0.len());
            documents += usize::from(is_document);
            sent += usize::from(present.get(at));
            if !present.get(at) || nulls.get(sent - 1) {
                self.slots.push(if present.get(at) { Slot::Null } else { Slot::Absent });
                continue;
            } else if is_partial {
                let Some(Slot::Value(_, old)) = before.and_then(|before| before.slots.get(at)) else {
                    return Err(table.lacks_columns());
                };
                let mut document = Json::parse(Cursor(&rows.images[old.clone()]).string(column.width.into())?)?;
                document.apply(input.string(4)?)?;
                document.put(&mut self.text);
            } else {
                values::put(column, input, &mut self.text)?;
            }
            let end = rows.images.len();
            self.slots.push(Slot::Value(start..self.text.len(), end - left..end - input.0.len()));
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct RowReader {
    before: Image,
    after: Image,
    buffer: BytesMut,
}

fn encode<'a>(buffer: &mut BytesMut, cells: impl Iterator<Item = Cell<'a>> + Clone) -> Bytes {
    let size = cells.clone().map(|cell| 4 + cell.value().map_or(0, <[u8]>::len)).sum();
    if buffer.capacity() < size {
        *buffer = BytesMut::with_capacity(ROW_BUFFER_BYTES.max(size));
    }
    cells.for_each(|cell| cell.write(buffer));
    buffer.split().freeze()
}

impl Mapped {
    fn lacks_columns(&self) -> qrep_common::Error {
        let cause = "was logged without all its columns, by a session whose binlog_row_image is not FULL";
        Kind::Damaged.because(format_args!("a change to table {} {cause}. {START_OVER}", self.name))
    }
}

impl RowReader {
    pub fn read(
        &mut self,
        table: &Mapped,
        rows: &Rows<'_>,
        (transaction, scope): (TransactionId, Scope),
        events: &mut Vec<Event>,
    ) -> Result<()> {
        if rows.columns != table.columns.len() {
            return Err(malformed());
        }
        let (mut input, op) = (Cursor(&rows.images), rows.op);
        let cascades = if op != Op::Insert && rows.checks_foreign_keys { &table.cascades[..] } else { &[] };
        let mut cascaded = vec![Vec::new(); cascades.len()];
        while !input.is_empty() {
            let left = input.0.len();
            self.before.clear();
            self.after.clear();
            let first = if op == Op::Insert { &mut self.after } else { &mut self.before };
            first.read(table, rows, &mut input, rows.present[0], None)?;
            if op == Op::Update {
                self.after.read(table, rows, &mut input, rows.present[1], rows.is_partial.then_some(&self.before))?;
            }
            if input.0.len() == left {
                return Err(table.lacks_columns());
            }
            if let Some((id, signal)) = self.signal(table, op) {
                events.push(Event::Signal { transaction, scope, id, signal });
            }
            if let Some(relation) = &table.relation {
                let [before, after] = [&self.before, &self.after].map(|image| match image.slots.is_empty() {
                    true => Bytes::new(),
                    false => encode(&mut self.buffer, table.order.iter().map(|&at| image.cell(at))),
                });
                let is_identified =
                    |key: &[usize]| !key.is_empty() && Row(&before).pick(key).all(|cell| cell != Cell::Absent);
                if !Row(if op == Op::Insert { &after } else { &before }).is_complete()
                    && (op == Op::Insert || !is_identified(&table.key))
                {
                    return Err(table.lacks_columns());
                }
                events.push(Event::Change(
                    transaction,
                    RowChange { relation: relation.clone(), op, scope, before, after },
                ));
            }
            for (cascade, changes) in cascades.iter().zip(&mut cascaded) {
                let change = self.cascade(table, cascade, op, scope)?.map(|change| Event::Change(transaction, change));
                // The next row's before-image already shows what such a cascade did.
                if cascade.returns { &mut *events } else { changes }.extend(change);
            }
        }
        // Those of one foreign key stay together, so that apply can write them as one set.
        events.extend(cascaded.into_iter().flatten());
        Ok(())
    }

    fn signal(&self, table: &Mapped, op: Op) -> Option<(u64, Box<qrep_common::definition::Signal>)> {
        if !table.is_signal_table || op != Op::Insert {
            return None;
        }
        let value = |name| self.after.cell(table.columns.iter().position(|column| column.name == name)?).value();
        Some((str::from_utf8(value("signal_id")?).ok()?.parse().ok()?, read_signal(value("signal_input_in")?)?))
    }

    fn cascade(&mut self, table: &Mapped, cascade: &Cascade, op: Op, scope: Scope) -> Result<Option<RowChange>> {
        let Some((action, relation)) = (if op == Op::Delete { &cascade.on_delete } else { &cascade.on_update }) else {
            return Ok(None);
        };
        let old = cascade.columns.iter().map(|&at| self.before.cell(at));
        let new = cascade.columns.iter().map(|&at| self.after.cell(at).or(self.before.cell(at)));
        if op == Op::Update && old.clone().eq(new.clone()) || old.clone().any(|cell| cell == Cell::Null) {
            return Ok(None);
        } else if old.clone().any(|cell| cell == Cell::Absent) {
            return Err(table.lacks_columns());
        }
        let after = match (action, op) {
            (Action::SetNull, _) => encode(&mut self.buffer, old.clone().map(|_| Cell::Null)),
            (_, Op::Update) => {
                let filled = |(cell, &width): (Cell<'_>, &usize)| {
                    cell.value().map(|value| [value, &vec![b' '; width.saturating_sub(value.len())]].concat())
                };
                let values: Vec<_> = new.zip(&cascade.widths).map(filled).collect();
                encode(&mut self.buffer, values.iter().map(|value| value.as_deref().map_or(Cell::Null, Cell::Value)))
            }
            _ => Bytes::new(),
        };
        Ok(Some(RowChange {
            relation: relation.clone(),
            op: Op::Cascade,
            scope,
            before: encode(&mut self.buffer, old),
            after,
        }))
    }
}
