//! Passes a set of rows to a statement, as a relation `s`.
//!
//! One array for each column is the fast way. Where a column is itself an array, which cannot be nested, the rows go
//! as `VALUES` lists of a few fixed lengths, so that the statements can be prepared all the same.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use qrep_common::portable::Portable;
use qrep_common::row::{Cell, Row};
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use super::binding::Binding;
use crate::portable;
use crate::postgres::connection::Raw;
use crate::postgres::quoting::joined;
use crate::target::Edit;

const VALUES_LENGTHS: [usize; 4] = [64, 16, 4, 1];
const MOST_PARAMETERS: usize = i16::MAX as usize;

/// `s.n` numbers the edits, `s.o<column>` holds their old values and `s.v<column>` their new ones.
pub struct Feed<'a> {
    old: Vec<usize>,
    new: Vec<usize>,
    numbers: Vec<i32>,
    /// Row by row, old cells before new.
    cells: Vec<Cell<'a>>,
}

pub fn old(column: usize) -> String {
    format!("s.o{column}")
}

pub fn new(column: usize) -> String {
    format!("s.v{column}")
}

impl<'a> Feed<'a> {
    /// The columns must ascend.
    pub fn new(old: Vec<usize>, new: Vec<usize>) -> Self {
        Self { old, new, numbers: Vec::new(), cells: Vec::new() }
    }

    pub fn push(&mut self, number: usize, edit: Edit<'a>) {
        self.numbers.push(number as i32);
        self.cells.extend(edit.old.pick(&self.old).chain(edit.new.pick(&self.new)));
    }

    pub fn of(row: Row<'a>, columns: Vec<usize>) -> Self {
        let mut feed = Self::new(Vec::new(), columns);
        feed.push(0, Edit { old: Row::default(), new: row });
        feed
    }

    pub fn new_columns(&self) -> &[usize] {
        &self.new
    }

    /// Each column with the name of its value.
    pub fn values(&self) -> impl Iterator<Item = (usize, String)> {
        self.old.iter().map(|&at| (at, old(at))).chain(self.new.iter().map(|&at| (at, new(at))))
    }

    /// The SQL of `s` with its parameters, once for each statement that it takes to pass all the rows.
    pub fn batches<'f>(&'f self, columns: &'f [Binding]) -> Vec<(String, Vec<Parameter<'f>>)> {
        let width = self.old.len() + self.new.len();
        let bindings = || self.old.iter().chain(&self.new).map(|&at| &columns[at]);
        let types = || ["int4"].into_iter().chain(bindings().map(|binding| binding.parameter_type.as_str()));
        let names = joined(["n".into()].into_iter().chain(self.values().map(|(_, name)| name[2..].into())), ", ");
        if self.numbers.len() > 1 && bindings().all(|binding| binding.fits_array) {
            // In the select list, `unnest` leaves composites whole and fills no tuple store.
            let arrays = joined(types().enumerate().map(|(at, name)| format!("unnest(${}::{name}[])", at + 1)), ", ");
            let values = bindings().enumerate().map(|(at, binding)| Parameter::Column {
                cells: &self.cells[at..],
                stride: width,
                foreign: binding.foreign.as_ref(),
            });
            let parameters = [Parameter::Numbers(&self.numbers)].into_iter().chain(values).collect();
            return vec![(format!("(select {arrays}) s({names})"), parameters)];
        }
        let (mut batches, mut start) = (Vec::new(), 0);
        for length in VALUES_LENGTHS.into_iter().filter(|length| length * (width + 1) <= MOST_PARAMETERS) {
            if self.numbers.len() - start < length {
                continue;
            }
            let row = |row| {
                joined(types().enumerate().map(|(at, name)| format!("${}::{name}", row * (width + 1) + at + 1)), ", ")
            };
            let sql = format!("(values ({})) s({names})", joined((0..length).map(row), "), ("));
            while self.numbers.len() - start >= length {
                let parameters = (start..start + length).flat_map(|row| {
                    let cells = self.cells[row * width..][..width]
                        .iter()
                        .zip(bindings())
                        .map(|(cell, binding)| Parameter::One(*cell, binding.foreign.as_ref()));
                    [Parameter::Number(self.numbers[row])].into_iter().chain(cells)
                });
                batches.push((sql.clone(), parameters.collect()));
                start += length;
            }
        }
        batches
    }
}

#[derive(Debug)]
pub enum Parameter<'a> {
    Number(i32),
    Numbers(&'a [i32]),
    One(Cell<'a>, Option<&'a Portable>),
    Column { cells: &'a [Cell<'a>], stride: usize, foreign: Option<&'a Portable> },
}

/// A value that has no portable form goes as a byte that is never text, so that the server refuses it like any other.
fn readable<'a>(cell: Cell<'a>, foreign: Option<&Portable>) -> Option<Cow<'a, [u8]>> {
    let value = cell.value()?;
    Some(foreign.map_or(value.into(), |kind| portable::form(&kind.encoding, value).unwrap_or(b"\xff".into())))
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match *self {
            Parameter::Number(number) => number.to_sql(kind, out),
            Parameter::Numbers(numbers) => numbers.to_sql(kind, out),
            Parameter::One(cell, foreign) => Raw(readable(cell, foreign).as_deref()).to_sql(kind, out),
            Parameter::Column { cells, stride, foreign } => {
                let Kind::Array(element) = kind.kind() else { return Err("an array was expected".into()) };
                let (dimensions, may_have_nulls, lower_bound) = (1, 1, 1);
                for word in
                    [dimensions, may_have_nulls, element.oid(), cells.len().div_ceil(stride) as u32, lower_bound]
                {
                    out.put_u32(word);
                }
                // An array's elements are laid out as our cells are.
                for cell in cells.iter().step_by(stride) {
                    readable(*cell, foreign).as_deref().map_or(Cell::Null, Cell::Value).write(out);
                }
                Ok(IsNull::No)
            }
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
