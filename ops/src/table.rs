//! Aligned columns of text.

use std::fmt;

/// Writes a table and a blank line, or nothing if there are no rows.
pub fn write<const N: usize>(
    out: &mut impl fmt::Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let lines: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let widths: [usize; N] =
        std::array::from_fn(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0));
    for line in &lines {
        let cells: Vec<_> = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())))
            .collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    writeln!(out)
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_are_as_wide_as_their_widest_cell() {
        let mut text = String::new();
        super::write(&mut text, ["A", "B"], [["größe", "1"].map(String::from)]).unwrap();
        super::write(&mut text, ["EMPTY"], []).unwrap();
        assert_eq!(text, "A      B\ngröße  1\n\n");
    }
}
