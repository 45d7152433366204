//! A table of text, for the terminal or for the page's template.

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

#[derive(Serialize)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            header: header.iter().map(|&cell| cell.to_owned()).collect(),
            rows: Vec::from_iter(rows),
        }
    }

    /// Nothing, if it has no rows.
    pub fn text(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        table.set_header(&self.header).add_rows(&self.rows);
        for column in table.column_iter_mut() {
            match column.index {
                0 => _ = column.set_padding((0, 1)),
                _ => column.set_cell_alignment(CellAlignment::Right),
            }
        }
        table.trim_fmt() + "\n"
    }
}
