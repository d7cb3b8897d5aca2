//! Lists, a page at a time, newest first.

use std::str::FromStr;

use futures_util::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Error, Result};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

/// A page of items that can be large ends early once it has this much.
const PAGE_BYTES: usize = 4 << 20;

/// The rows that fit in a page, and whether that leaves some out.
pub(crate) async fn rows_that_fit<Row>(
    mut rows: impl Stream<Item = sqlx::Result<Row>> + Unpin,
    size: impl Fn(&Row) -> usize,
) -> Result<(Vec<Row>, bool)> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while let Some(row) = rows.try_next().await? {
        if bytes >= PAGE_BYTES {
            return Ok((taken, true));
        }
        bytes += size(&row);
        taken.push(row);
    }
    Ok((taken, false))
}

#[derive(Debug, Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageRequest {
    /// How many items; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Null on the last page.
    pub next_cursor: Option<String>,
}

impl PageRequest {
    pub fn first(limit: u32) -> Self {
        Self { limit: Some(limit), cursor: None }
    }

    pub fn largest() -> Self {
        Self::first(MAX_LIMIT)
    }

    /// One more than the page holds, to learn whether there is another.
    pub(crate) fn rows(&self) -> Result<i64> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(i64::from(limit) + 1),
            _ => Err(Error::invalid("limit", format!("`limit` must be from 1 to {MAX_LIMIT}."))),
        }
    }

    pub(crate) fn cursor<T: FromStr>(&self) -> Result<Option<T>> {
        let cursor = self.cursor.as_deref().filter(|cursor| !cursor.is_empty());
        let foreign = |_| Error::invalid("cursor", "`cursor` is not one that this list gave out.");
        cursor.map(|cursor| cursor.parse().map_err(foreign)).transpose()
    }

    /// For lists in order of id.
    pub(crate) fn before(&self) -> Result<Uuid> {
        Ok(self.cursor()?.unwrap_or(Uuid::max()))
    }

    /// The first and last id that the page may hold, for a query that also fetches a single row.
    pub(crate) fn ids(&self) -> Result<(Uuid, Uuid)> {
        Ok((Uuid::nil(), Uuid::from_u128(self.before()?.as_u128().saturating_sub(1))))
    }

    /// For a list that is all in memory.
    pub fn of<T>(&self, all: impl Iterator<Item = T>) -> Result<Page<T>> {
        let rest = all.zip(1_usize..).skip(self.cursor()?.unwrap_or(0));
        let Page { items, next_cursor } =
            self.page(rest.take(self.rows()? as usize).map(Ok), |(_, number)| *number)?;
        Ok(Page { items: items.into_iter().map(|(item, _)| item).collect(), next_cursor })
    }

    /// For what `rows_that_fit` gave.
    pub(crate) fn short_page<T, Cursor: ToString>(
        &self,
        (items, is_cut): (Vec<T>, bool),
        cursor_of: impl Fn(&T) -> Cursor,
    ) -> Result<Page<T>> {
        let mut page = self.page(items.into_iter().map(Ok), &cursor_of)?;
        if is_cut {
            page.next_cursor = page.items.last().map(|last| cursor_of(last).to_string());
        }
        Ok(page)
    }

    pub(crate) fn page<T, Cursor: ToString>(
        &self,
        items: impl IntoIterator<Item = Result<T>>,
        cursor_of: impl Fn(&T) -> Cursor,
    ) -> Result<Page<T>> {
        let mut items = items.into_iter().collect::<Result<Vec<T>>>()?;
        let has_more = items.len() as i64 == self.rows()?;
        items.truncate(items.len() - usize::from(has_more));
        let next_cursor = items.last().filter(|_| has_more).map(|last| cursor_of(last).to_string());
        Ok(Page { items, next_cursor })
    }
}
