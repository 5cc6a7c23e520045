//! Copies the readable rows out of a scratch copy of a damaged file.
//!
//! A scan stops at the first page that SQLite cannot read. So the table's root is then pointed at each
//! page below it in turn, and at each page that has lost its parent, and is scanned again.

use std::collections::HashSet;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, Statement, params_from_iter};

use super::pages::Pages;
use crate::store::Error;

pub(super) fn table_names(connection: &Connection) -> Result<Vec<String>, Error> {
    let mut select = connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) struct Salvage {
    connection: Connection,
    pages: Pages,
    /// The pages that some table or index leads to.
    linked: HashSet<u32>,
    /// For each tree with a damaged page, its name, and whether it is keyed by rowid.
    broken: Vec<(String, bool)>,
}

/// The statements that copy one table.
struct TableCopy<'a> {
    table: &'a str,
    /// Forwards and backwards.
    selects: [String; 2],
    insert: Statement<'a>,
    is_intact: &'a dyn Fn(&Row) -> bool,
    is_whole: bool,
    /// The pages whose rows have been copied, or tried.
    done: HashSet<u32>,
}

impl Salvage {
    pub fn new(connection: Connection, pages: Pages) -> Result<Salvage, Error> {
        let sql = "SELECT name, rootpage, type = 'table' AND sql NOT LIKE '%WITHOUT ROWID' FROM sqlite_schema";
        let trees: Vec<(String, u32, bool)> =
            connection.prepare(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
        let mut linked = HashSet::new();
        let broken =
            trees.into_iter().filter(|tree| !pages.walk(tree.1, &mut linked)).map(|tree| (tree.0, tree.2)).collect();
        Ok(Salvage { connection, pages, linked, broken })
    }

    /// False if some rows may be lost.
    pub fn copy_table(&self, table: &str, to: &Connection, is_intact: &dyn Fn(&Row) -> bool) -> Result<bool, Error> {
        let names = |filter: &str| -> Result<Vec<String>, Error> {
            let mut select = to.prepare(&format!("SELECT name FROM pragma_table_info(?) {filter}"))?;
            Ok(select.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        let has_rowid: bool = to.query_row("SELECT NOT wr FROM pragma_table_list(?)", [table], |row| row.get(0))?;
        let key = if has_rowid { vec!["rowid".into()] } else { names("WHERE pk > 0 ORDER BY pk")? };
        let columns: Vec<String> = names("")?.into_iter().chain(has_rowid.then(|| "rowid".into())).collect();
        let (list, marks) = (columns.join(", "), vec!["?"; columns.len()].join(", "));
        let select = |order| {
            format!("SELECT {list} FROM {table} NOT INDEXED ORDER BY {} {order}", key.join(&format!(" {order}, ")))
        };
        let insert = to.prepare(&format!("REPLACE INTO {table} ({list}) VALUES ({marks})"))?;
        let mut copy = TableCopy {
            table,
            selects: ["ASC", "DESC"].map(select),
            insert,
            is_intact,
            is_whole: true,
            done: HashSet::new(),
        };

        let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
        let Some(root) = self.connection.query_row(sql, [table], |row| row.get(0)).optional()? else {
            return Ok(false);
        };
        self.copy_subtree(&mut copy, root)?;
        // An orphan does not say which tree it is from, so it is taken only if no other could have lost it.
        if self.broken.iter().filter(|tree| tree.1 == has_rowid).map(|tree| &tree.0).eq([table]) {
            self.pages
                .orphans(&self.linked, has_rowid)
                .into_iter()
                .try_for_each(|orphan| self.copy_subtree(&mut copy, orphan))?;
        }
        Ok(copy.is_whole)
    }

    fn copy_subtree(&self, copy: &mut TableCopy, root: u32) -> Result<(), Error> {
        let mut waiting = vec![root];
        while let Some(root) = waiting.pop() {
            if copy.done.contains(&root) {
                continue;
            }
            let page = self.pages.tree_page(root);
            if page.is_some() && self.scan_from(copy, root)? {
                self.pages.walk(root, &mut copy.done);
            } else {
                copy.is_whole = false;
                copy.done.insert(root);
                waiting.extend(page.into_iter().flat_map(|page| page.children));
            }
        }
        Ok(())
    }

    /// Copies rows from both ends of a subtree up to its first damaged page. True if it has none.
    fn scan_from(&self, copy: &mut TableCopy, root: u32) -> Result<bool, Error> {
        self.connection.execute("UPDATE sqlite_schema SET rootpage = ? WHERE name = ?", (root, copy.table))?;
        self.connection.execute_batch("PRAGMA writable_schema = RESET; PRAGMA writable_schema = ON")?;
        for (direction, select) in copy.selects.clone().iter().enumerate() {
            match self.copy_rows(copy, select) {
                Ok(()) => return Ok(direction == 0),
                Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    fn copy_rows(&self, copy: &mut TableCopy, select: &str) -> Result<(), Error> {
        let mut select = self.connection.prepare(select)?;
        let width = select.column_count();
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let values = (0..width).map(|column| row.get_ref(column).unwrap_or(ValueRef::Null));
            let is_bad_text = |value| matches!(value, ValueRef::Text(text) if str::from_utf8(text).is_err());
            copy.is_whole &= !values.clone().any(is_bad_text)
                && (copy.is_intact)(row)
                && match copy.insert.execute(params_from_iter(values)) {
                    Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => false,
                    result => result.map(|_| true)?,
                };
        }
        Ok(())
    }
}
