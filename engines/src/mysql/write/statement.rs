//! A statement that is put together with its parameters.

use qrep_common::Result;

use crate::mysql::connection::{Answer, Connection, LENIENT_MODE, Parameter, STRICT_MODE};

/// Warnings that say that a value has been cut, rounded or made up.
const LOSSES: [u32; 11] = [1048, 1263, 1264, 1265, 1292, 1300, 1301, 1364, 1366, 1406, 3854];

#[derive(Default)]
pub struct Statement {
    pub text: String,
    pub parameters: Vec<Parameter>,
    /// How many values it gives to an enum that are none of its labels. Only a lenient mode stores these.
    pub invalid_labels: usize,
    /// The columns that it gives a value which ends in a space. The server cuts off spaces with only a note.
    pub padded: Vec<String>,
    /// Its text, or the types of its parameters, depend on its values.
    pub is_singular: bool,
    /// If not 0, the parameters are so many sets, and it runs for each.
    pub sets: usize,
}

impl Statement {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text += text;
        self
    }

    /// `placeholder` holds one `?`.
    pub fn bind(&mut self, placeholder: &str, value: impl Into<Parameter>) -> &mut Self {
        self.parameters.push(value.into());
        self.push(placeholder)
    }

    pub fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        separator: &str,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        items
            .into_iter()
            .enumerate()
            .try_for_each(|(at, item)| write(self.push(if at > 0 { separator } else { "" }), item))
    }

    /// Fails if the server has changed a value, which even its strict mode does with no more than a note.
    pub async fn run(self, db: &Connection) -> Result<Answer> {
        db.check_size(&self.parameters)?;
        if self.invalid_labels > 0 {
            db.run(format!("set sql_mode = '{LENIENT_MODE}'")).await?;
        }
        let checked = async {
            let answer = match self.sets {
                0 => db.execute(self.text, self.parameters, !self.is_singular).await?,
                sets => db.execute_for_each(self.text, self.parameters, sets).await?,
            };
            if answer.warnings == 0 || self.invalid_labels == 0 && self.padded.is_empty() {
                return Ok(answer);
            }
            let (shown, mut losses) = (db.run("show warnings").await?, Vec::new());
            let unshown = usize::from(answer.warnings).saturating_sub(shown.len());
            for mut row in shown {
                let (level, code, message) = (row.text()?, row.int()?, row.text()?);
                // Other notes are of what the target computes itself.
                let is_ours = level != "Note" || self.padded.iter().any(|name| message.contains(&format!("'{name}'")));
                losses.extend((is_ours && LOSSES.contains(&code)).then_some(message));
            }
            if losses.len() + unshown > self.invalid_labels { Err(db.refuse(losses.join("; "))) } else { Ok(answer) }
        };
        let result = checked.await;
        if self.invalid_labels > 0 {
            db.run(format!("set sql_mode = '{STRICT_MODE}'")).await?;
        }
        result
    }
}
